"""One consumer's partitions that wait for their state, before they can be claimed."""

from collections.abc import Iterable

from kafkasup.worker.app.routes import Routes
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.state.restorer import Request, Restorer
from kafkasup.worker.state.shard import Shard


class Restores:
    def __init__(self, routes: Routes, restorer: Restorer) -> None:
        self._layouts, self._restorer = routes.layouts, restorer
        self._requests: dict[PartitionId, Request] = {}

    def is_running(self, which: PartitionId) -> bool:
        return which in self._requests and self._requests[which].shard is None

    def begin(self, which: PartitionId) -> bool:
        """For one whose last commit has just been read. Returns whether it has to wait."""
        if is_new := which[0] in self._layouts and which not in self._requests:
            self._requests[which] = self._restorer.ask(self._layouts[which[0]], which[1])
        return is_new

    def shard_of(self, which: PartitionId) -> Shard | None:
        return self._requests[which].shard if which in self._requests else None

    def hand_on(self, which: PartitionId) -> None:
        """Its partition has the shard from now on."""
        self._requests.pop(which, None)

    def cancel(self, partitions: Iterable[PartitionId]) -> None:
        for which in partitions:
            if (request := self._requests.pop(which, None)) is not None:
                self._restorer.cancel(request)
