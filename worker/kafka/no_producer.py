"""What stands in for the client's Producer in a dry run."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

_Report = Callable[[None, None], None]


class NoProducer:
    """It has no connection, and reports each record as written. For one thread."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._reports_success = not config.get("delivery.report.only.error")
        self._due: deque[_Report] = deque()

    def produce(
        self,
        topic: str,
        value: bytes | None = None,
        key: bytes | None = None,
        partition: int = -1,
        callback: _Report | None = None,
        on_delivery: _Report | None = None,
        timestamp: int = 0,
        headers: object = None,
    ) -> None:
        if self._reports_success and (report := on_delivery or callback) is not None:
            self._due.append(report)

    def poll(self, timeout: float = 0) -> int:
        for _ in range(count := len(self._due)):
            self._due.popleft()(None, None)
        return count

    def flush(self, timeout: float = 0) -> int:
        self.poll()
        return len(self)

    def purge(self) -> None:
        pass

    def __len__(self) -> int:
        return len(self._due)
