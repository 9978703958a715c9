"""`--threads auto` in scheme 1, where a thread with no partition has nothing to do. Pure."""

import math

_MOST = 64
"""Each has a client, with its connections and its share of the buffer."""


def threads_for(partitions: int, procs: int) -> int:
    return min(max(math.ceil(partitions / procs), 1), _MOST)
