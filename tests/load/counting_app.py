"""The handler of the load test, the same for every contender.

It only counts, and times the records after a warm-up.
"""

import itertools
import json
import os
import time
from pathlib import Path

FOLDER = Path(os.environ["LOADTEST_FOLDER"])
RECORDS = int(os.environ["LOADTEST_RECORDS"])
WARM_UP = RECORDS // 10

_counter = itertools.count(1)
_started = 0.0


def no_op(record):
    global _started
    count = next(_counter)
    if count == WARM_UP:
        _started = time.perf_counter()
    elif count == RECORDS:
        (FOLDER / "rate.partial").write_text(json.dumps((RECORDS - WARM_UP) / (time.perf_counter() - _started)))
        (FOLDER / "rate.partial").rename(FOLDER / "rate")
