"""Takes each partition to the dispatcher of its handler's crew."""

from kafkasup.worker.partition import Partition
from kafkasup.worker.schedule.dispatcher import Dispatcher


class Router:
    """Its methods are the dispatcher's, for partitions of any crew."""

    def __init__(self, by_route: dict[int, Dispatcher]) -> None:
        self._by_route = by_route
        self._dispatchers = list(dict.fromkeys(by_route.values()))

    @property
    def is_behind(self) -> bool:
        return any(each.is_behind for each in self._dispatchers)

    def of(self, partition: Partition) -> Dispatcher:
        return self._by_route[partition.window.route]

    def work(self, partitions: list[Partition]) -> float:
        return min([dispatcher.work(own) for dispatcher, own in self._shares(partitions).items()])

    def close(self, partitions: list[Partition]) -> None:
        for dispatcher, own in self._shares(partitions).items():
            dispatcher.close(own)

    def _shares(self, partitions: list[Partition]) -> dict[Dispatcher, list[Partition]]:
        if len(self._dispatchers) == 1:
            return {self._dispatchers[0]: partitions}
        shares: dict[Dispatcher, list[Partition]] = {each: [] for each in self._dispatchers}
        for partition in partitions:
            shares[self._by_route[partition.window.route]].append(partition)
        return shares
