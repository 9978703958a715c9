"""Calls the app's rebalance listeners, on the consumer's thread."""

from collections.abc import Callable, Mapping
from typing import Any

from kafkasup.shared.api.app import App
from kafkasup.shared.api.context import Context
from kafkasup.shared.api.functions import UserFunction
from kafkasup.shared.api.targets import Target, parse_target
from kafkasup.shared.logs import logger
from kafkasup.worker.app.deadlines import deadline
from kafkasup.worker.app.errors import refuse_unrun
from kafkasup.worker.core.origin import PartitionId


class Listeners:
    def __init__(self, app: App, new_context: Callable[[], Context], hidden: list[str]) -> None:
        """They are not told of the `hidden` topics, which are kafkasup's own."""
        self._app, self._new_context, self._hidden = app, new_context, hidden

    def ask_where_to_start(self, offsets: Mapping[PartitionId, int | None]) -> dict[PartitionId, Target]:
        """Raises what a listener raises, and ValueError or TypeError for an answer that makes no sense."""
        targets: dict[PartitionId, Target] = {}
        for listener in self._app._on_assign:
            answer, name = self._call(listener, offsets), listener.name
            if not isinstance(answer, Mapping | None):
                raise TypeError(f"{name} must return None or a mapping, not a {type(answer).__name__}.")
            for which, target in (answer or {}).items():
                if which not in offsets:
                    raise ValueError(f"{name} names {which!r}, which is not a (topic, partition) that it was given.")
                try:
                    targets |= {} if target is None else {which: parse_target(target)}
                except ValueError as error:
                    raise ValueError(f"The start that {name} chose {error}.") from None
        return targets

    def tell_of_release(self, offsets: Mapping[PartitionId, int], *, lost: bool) -> None:
        for listener in self._app._on_lost if lost else self._app._on_revoke:
            try:
                self._call(listener, offsets)
            except BaseException:
                logger.exception("The listener {} failed.", listener.name)

    def _call(self, listener: UserFunction, offsets: Mapping[PartitionId, int | None]) -> Any:
        if not (offsets := {which: at for which, at in offsets.items() if which[0] not in self._hidden}):
            return None
        context = [self._new_context()] if listener.wants_context else []
        with deadline(f"the listener {listener.name}"):
            refuse_unrun(answer := listener.call(dict(offsets), *context))
        return answer
