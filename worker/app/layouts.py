"""Where each of the app's states lives, and the handlers that kafkasup adds for it. Pure.

A state whose handlers read one topic, by its own keys, lives with that topic's partitions. Any other gets a repartition
topic. A forwarder then takes each handler's place on its topics, and sends each record there under the state's key.
"""

import re
import zlib
from dataclasses import dataclass, replace

from kafkasup.shared.api.functions import Handler, UserFunction
from kafkasup.shared.api.state import State, StateTooLarge
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.config.topic_names import is_pattern
from kafkasup.shared.errors import Misconfigured

CHANGELOG, REPARTITION = "changelog", "repartition"
FEEDS_A_STATE = 1
"""As the mark of a partition whose records are forwarded."""
_LONGEST_GROUP = 150


def own_topic(group: str, state: str, kind: str) -> str:
    return f"{as_topic_name(group)}-{state}-{kind}"


def as_topic_name(group: str) -> str:
    """A group's name may be longer than a topic's, and have any characters."""
    if (prefix := re.sub(r"[^A-Za-z0-9._-]", "_", group)[:_LONGEST_GROUP]) != group:
        prefix += f"-{zlib.crc32(group.encode()):08x}"
    return prefix


def state_of_topic(topic: str, group: str, kind: str) -> str:
    """The state's name, or an empty string if it is no such topic of that group."""
    before, after = own_topic(group, "\0", kind).split("\0")
    return topic[len(before) : -len(after)] if topic.startswith(before) and topic.endswith(after) else ""


def mark_of(state: str) -> int:
    """In each commit that went with that state. So neither of the two can be moved or lost unnoticed."""
    return zlib.crc32(state.encode()) % (2**28 - 2) + 2


@dataclass(frozen=True, eq=False, kw_only=True)
class Layout:
    state: State
    changelog: str
    topic: str
    """Its partitions have the keys."""
    inputs: tuple[str, ...]
    """The names and patterns whose records are forwarded to `topic`. Empty if that is the app's own."""
    routes: dict[int, int]
    """For each handler's place in the app: the route that has its function."""
    timer_route: int | None
    """None if it has no timers, windows or ttl, and so no clock."""
    has_timers: bool

    @property
    def mark(self) -> int:
        return mark_of(self.state.name)

    @property
    def home(self) -> str:
        """The topic whose dead letters its timers join."""
        return next((each for each in self.inputs if not is_pattern(each)), self.topic)


def lay_out(
    handlers: list[Handler], on_due: dict[State, UserFunction], settings: Settings
) -> tuple[list[Handler], list[Handler], list[Layout]]:
    """The handlers of the app's topics, those that get the routes after them, and the layouts. Raises Misconfigured."""
    users: dict[State, list[int]] = {}
    for route, handler in enumerate(handlers):
        if handler.state is not None:
            users.setdefault(handler.state, []).append(route)
    _check_names(list(users), on_due)
    terms = {state: _terms_of([handlers[n] for n in own], handlers, settings) for state, own in users.items()}
    plain = {state: terms[state][0] for state, own in users.items() if _is_plain(own, terms[state], handlers)}
    outer, inner, layouts = list(handlers), list[Handler](), []
    for state, own in users.items():
        is_direct, routes = (
            state in plain and [*plain.values()].count(plain[state]) == 1,
            dict(zip(own, own, strict=True)),
        )
        for route in () if is_direct else own:
            outer[route], routes[route] = _forwarder(handlers[route]), len(outer) + len(inner)
            inner.append(handlers[route])
        if has_clock := bool(state in on_due or state._ttl_ms or state._window_ms):
            inner.append(_for_timers(state, on_due.get(state)))
        layout = Layout(
            state=state,
            changelog=own_topic(settings.group, state.name, CHANGELOG),
            topic=plain[state] if is_direct else own_topic(settings.group, state.name, REPARTITION),
            inputs=() if is_direct else terms[state],
            routes=routes,
            timer_route=len(outer) + len(inner) - 1 if has_clock else None,
            has_timers=state in on_due and not state._window_ms,
        )
        if layout.inputs and settings.is_dry_run:
            raise Misconfigured(
                f"State {state.name} has key= or several topics, so its records pass through a topic of its own. On a "
                "real cluster, dev makes that only with --write. Or copy records to the embedded cluster, with "
                "kafkasup tail --json and kafkasup send --json."
            )
        layouts.append(layout)
    return outer, inner, layouts


def _check_names(states: list[State], on_due: dict[State, UserFunction]) -> None:
    names = [each.name for each in states]
    for name in (each for each in names if names.count(each) > 1):
        raise Misconfigured(
            f"Two states are called {name}. Make one State, and give it to each handler that shares it."
        )
    for state, function in on_due.items():
        if state not in states:
            raise Misconfigured(f"{function.name} would never be called, because no handler has state {state.name}.")


def _terms_of(own: list[Handler], handlers: list[Handler], settings: Settings) -> tuple[str, ...]:
    """A handler that names no topic reads those of the settings that no other takes."""
    taken = {term for each in handlers if not each.header for term in each.topics}
    rest = [term for term in settings.of_all_sets().topics if term not in taken]
    return tuple(dict.fromkeys(term for each in own for term in each.topics or rest))


def _is_plain(own: list[int], terms: tuple[str, ...], handlers: list[Handler]) -> bool:
    """Beside a handler that takes batches, no record of a topic has a time or a lane of its own."""
    if len(terms) != 1 or is_pattern(terms[0]) or any(handlers[route].key for route in own):
        return False
    is_shared = all(handlers[route].header for route in own)
    return not (is_shared and any(each.batch_size or each.keeps_offsets for each in handlers if _may_read(each, terms)))


def _may_read(handler: Handler, terms: tuple[str, ...]) -> bool:
    return not handler.topics or terms[0] in handler.topics or any(map(is_pattern, handler.topics))


def _forwarder(handler: Handler) -> Handler:
    function = UserFunction(_nothing, f"{handler.function.name} (key)", wants_context=True, is_async=False)
    decoders = handler.decoders if handler.key is not None else ()
    return replace(handler, function=function, decoders=decoders, concurrency=None, role="forwarder")


def _for_timers(state: State, function: UserFunction | None) -> Handler:
    return Handler(
        function=function or UserFunction(_nothing, f"{state.name} (expiry)", wants_context=False, is_async=False),
        topics=(),
        no_retry=(StateTooLarge,),
        state=state,
        role="upkeep" if function is None else "timers",
    )


def _nothing(*_: object) -> None:
    """`run/stateful.py` has the steps that take its place."""
