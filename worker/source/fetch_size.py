"""How much one consumer asks the broker for at a time.

The client unpacks a whole fetch at once, and compressed records can grow a thousandfold. Nothing tells that beforehand,
and a client's fetch size is fixed. So a consumer starts with small fetches. Those cost up to four times the broker's
CPU, and a round trip each. If the handlers keep waiting for them, and they unpack to little, it starts again with
larger ones.
"""

from kafkasup.shared.api.app import App
from kafkasup.shared.config.client_settings import FETCH_WAIT_MS, has_static_members
from kafkasup.shared.config.prefetch import prefetch_config
from kafkasup.shared.config.settings import Settings

_OWN_SIZES = {"fetch.max.bytes", "message.max.bytes", "fetch.min.bytes"}
_FIRST_SHARE = 1024
_LEAST_BYTES = 16_384
_BYTES_FOR_A_PARTITION = 2048
"""Each fetch names every partition. With 800 of them, fetches of 128 kB were 13 times slower than of 4 MB."""
_UNPACKED_SHARE = 4
_WAITS = 16
_WORTH_A_NEW_CONSUMER = 4


def first_fetch_size(settings: Settings, app: App, partitions: int) -> "FetchSize":
    """For one consumer of a group that reads so many partitions."""
    budget, most = settings.buffer_bytes // settings.consumers, prefetch_config(settings)["fetch.max.bytes"]
    # Starting again would call the listeners, or with no static id be a rebalance.
    if app._on_assign or app._on_revoke or not has_static_members(settings) or settings.client.keys() & _OWN_SIZES:
        return FetchSize(budget, most, most)
    for_partitions = _partitions_each(settings, partitions) * _BYTES_FOR_A_PARTITION
    return FetchSize(budget, min(most, max(budget // _FIRST_SHARE, _LEAST_BYTES, for_partitions)), most)


def fetch_config(settings: Settings, partitions: int, fetch_size: "FetchSize") -> dict[str, int]:
    """For one consumer: the defaults that depend on what it is likely to read."""
    config = prefetch_config(settings, fetch_size.bytes)
    # Even a fetch that finds nothing names every partition. Ten a second, of 2,000, take 1.6% of a core.
    config["fetch.wait.max.ms"] = min(max(_partitions_each(settings, partitions) // 2, FETCH_WAIT_MS), 500)
    return {name: value for name, value in config.items() if name not in settings.client}


def _partitions_each(settings: Settings, partitions: int) -> int:
    consumers = settings.consumers * (settings.procs if isinstance(settings.procs, int) else 1)
    return partitions // consumers


class FetchSize:
    def __init__(self, budget: int, first: int, most: int) -> None:
        self.bytes = first
        self._budget = budget
        self._most = most
        self._waits = self._largest = 0

    @property
    def may_grow(self) -> bool:
        return self.bytes * _WORTH_A_NEW_CONSUMER <= self._most

    def waited(self, unpacked: int, *, is_behind: bool, is_idle: bool) -> bool:
        """Call after each wait for the client, with what it gave since the last, which is one fetch or several.

        Returns whether `bytes` has grown. That is only ever while no handler runs, so that a drain takes no time.
        """
        self._waits, self._largest = (self._waits + 1, max(self._largest, unpacked)) if is_behind else (0, 0)
        if self._waits < _WAITS or not is_idle:
            return False
        larger = min(self._most, self.bytes * (self._budget // _UNPACKED_SHARE) // (self._largest + 1))
        self._waits = self._largest = 0
        if larger < self.bytes * _WORTH_A_NEW_CONSUMER:
            return False
        self.bytes = larger
        return True
