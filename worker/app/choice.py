"""Which of a topic's handlers gets a record. Pure."""

from collections.abc import Callable
from typing import Any

from kafkasup.shared.api.functions import Handler, UserFunction
from kafkasup.shared.api.record import Record
from kafkasup.shared.errors import Misconfigured


class NoHandler(Exception):
    __module__ = "kafkasup"  # As dead letters name it.


def _refuse(record: Record) -> None:
    raise NoHandler(
        f"No handler of topic {record.topic} takes a record with its headers. Add one, or give the topic a handler "
        "without header= for the rest."
    )


NO_HANDLER = Handler(function=UserFunction(_refuse, "(no handler)", False, False), topics=(), no_retry=(NoHandler,))
"""It gets the rest if the app has nobody for that, so that no record goes unnoticed."""


def chooser(handlers: dict[int, Handler]) -> Callable[[Any], int]:
    """Gives the route of the first that takes a message. The last takes all. Of a repeated header the last counts."""
    *conditions, (last, _) = [(route, tuple(each.header.items())) for route, each in handlers.items()]

    def choose(message: Any) -> int:
        headers = dict(message.headers() or ())
        for route, wanted in conditions:
            for name, values in wanted:
                if headers.get(name) not in values:
                    break
            else:
                return route
        return last

    return choose


def check_rivals(topic: str, first: Handler, second: Handler) -> None:
    """For two that name the same topic. Raises Misconfigured if nothing says which is to get some record."""
    if first.header.keys() != second.header.keys() or not all(first.header[n] & second.header[n] for n in first.header):
        return
    names = f"{first.function.name} and {second.function.name}"
    if first.header:
        raise Misconfigured(f"On topic {topic}, {names} ask for the same value of header {', '.join(first.header)}.")
    raise Misconfigured(
        f"Topic {topic} has two handlers, {names}. A group reads each record once: choose between them with header=, "
        "call both from one handler, or run the second in a group of its own."
    )


def check_stores(topic: str, handlers: list[Handler]) -> None:
    """Raises Misconfigured. A record that the store's offset did not move for would run again after a restart."""
    for keeper in (each for each in handlers if each.keeps_offsets):
        for other in (each for each in handlers if each.store is not keeper.store and each is not NO_HANDLER):
            raise Misconfigured(
                f"{keeper.function.name} keeps the offsets of topic {topic} in its store, so {other.function.name} "
                "must have that very store too. Or give them an IdTable."
            )
