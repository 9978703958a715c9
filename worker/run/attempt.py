"""The step that gives each attempt a context of its own, and passes on what it sent if it succeeds."""

from collections.abc import Mapping
from typing import Any

from kafkasup.shared.api.context import AttemptContext, Context
from kafkasup.shared.api.functions import Step
from kafkasup.shared.api.outputs import Destination


def with_own_context(call: Step, context: Context, destinations: Mapping[str, Destination], *, is_async: bool) -> Step:
    """The steps inside find it as `context._attempt`."""
    new, shared, room_bytes = object.__new__, context.__dict__, context._room_bytes

    def begin() -> AttemptContext:
        context._attempt = own = new(AttemptContext)
        own.__dict__, own._sent, own._destinations, own._room_bytes = shared, [], destinations, room_bytes
        return own

    def begin_and_call(given: Any) -> Any:
        sent = (own := begin())._sent
        try:
            result = call(given)
        finally:
            own._sent = None
        if sent:
            context._outputs += sent
        return result

    async def begin_and_await(given: Any) -> Any:
        sent = (own := begin())._sent
        try:
            result = await call(given)
        finally:
            own._sent = None
        if sent:
            context._outputs += sent
        return result

    return begin_and_await if is_async else begin_and_call
