"""What stands in for the client's Producer in a dry run."""

from collections.abc import Callable


class NoProducer:
    """It has no connection, and reports each record as written at once."""

    def produce(
        self, _topic: str, _value: object, _key: object, _at: int, report: Callable[[None], None], *_: object
    ) -> None:
        report(None)

    def flush(self, _timeout_s: float) -> int:
        return 0

    def poll(self, _timeout_s: float) -> None:
        pass

    def purge(self) -> None:
        pass
