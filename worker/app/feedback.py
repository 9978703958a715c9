"""Keeps a handler from sending to a topic that it reads only because a pattern happens to match."""

from collections.abc import Iterator, Mapping

from confluent_kafka import Message

from kafkasup.shared.api.outputs import Cause, Destination, Output, send_error
from kafkasup.worker.app.routes import Routes


def destinations_of(route: int, routes: Routes, known: Mapping[str, Destination]) -> Mapping[str, Destination]:
    return _ForPatternReader(route, routes, known) if routes.has_pattern(route) else known


class _ForPatternReader(Mapping[str, Destination]):
    def __init__(self, route: int, routes: Routes, known: Mapping[str, Destination]) -> None:
        self._route, self._routes, self._known = route, routes, known
        self._harmless: set[str] = set()

    def __getitem__(self, topic: str) -> Destination:
        destination = self._known[topic]
        if topic not in self._harmless:
            if self._routes.reads_by_pattern_alone(self._route, topic):
                return _OwnInput(route=self._route, routes=self._routes, inner=destination)
            if not destination.obstacle:  # The names may come from records, with no end to them.
                self._harmless.add(topic)
        return destination

    def __iter__(self) -> Iterator[str]:
        return iter(self._known)

    def __len__(self) -> int:
        return len(self._known)


class _OwnInput(Destination, frozen=True, kw_only=True):
    route: int
    routes: Routes
    inner: Destination

    def check(self, output: Output) -> None:
        """Its headers may still take it to another handler."""
        if self.routes.route_of(Message(topic=output.topic, headers=[*(output.headers or ())])) == self.route:
            name = self.routes.handlers[self.route].function.name
            raise send_error(
                f"{name} sends to {output.topic}, which its own pattern matches, so it would get its outputs back "
                "without end. Narrow the pattern. If you do mean that, name the topic beside the pattern.",
                Cause.TOPIC,
            )
        self.inner.check(output)
