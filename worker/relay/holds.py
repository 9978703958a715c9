"""Which rows cannot be sent, and which have to wait behind those. Pure.

Such rows are marked as held, so that no round reads them again. Now and then a topic's are released and tried anew.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from kafkasup.shared.backoff import backoff
from kafkasup.worker.relay.table import Row

_NAMED = 3


@dataclass
class _OfTopic:
    key_hashes: set[int] = field(default_factory=set)
    named: list[tuple[Row, str]] = field(default_factory=list)
    """The first that were refused, each with the reason."""
    rows: int = 0
    tries: int = 0
    next_try: float = 0.0


class Holds:
    def __init__(self) -> None:
        self.topics: dict[str, _OfTopic] = {}
        self._suspects: set[int] = set()
        """The broker refuses a whole batch for one record, so each of these has to meet it without the others."""
        self._refused: dict[int, str] = {}
        self._most_suspects = 1

    def sort(self, rows: list[Row], check: Callable[[Row], str], now: float) -> tuple[list[Row], list[Row]]:
        """Into those to publish now, and those to hold. `check` says why a row cannot be sent. Any others wait."""
        chosen, held, suspects = list[Row](), list[Row](), 0
        for row in rows:
            topic, key = row.output.topic, row.output.key
            is_behind = key is not None and topic in self.topics and hash(key) in self.topics[topic].key_hashes
            if (why := "" if is_behind else self._refused.pop(row.id, "") or check(row)) or is_behind:
                self._hold(row, why, now)
                held.append(row)
            elif (suspects := suspects + (row.id in self._suspects)) > self._most_suspects:
                break
            else:
                chosen.append(row)
        return chosen, held

    def refused(self, rows: list[Row], why: str) -> None:
        """By the broker. Half as many of them go together next time, until one is alone."""
        if len(rows) == 1:
            self._refused[rows[0].id] = why
        else:
            self._suspects.update(each.id for each in rows)
            self._most_suspects = len(rows) // 2

    def published(self, rows: list[Row]) -> None:
        if self._suspects:
            self._suspects.difference_update(each.id for each in rows)
            self._most_suspects *= 2 if self._suspects else 1

    def take_due(self, now: float) -> list[str]:
        """The topics whose held rows are to be released now."""
        due = [topic for topic, own in self.topics.items() if now >= own.next_try]
        for topic in due:
            if (own := self.topics.pop(topic)).rows:
                self.topics[topic] = _OfTopic(tries=own.tries + 1, next_try=now + 10)
        return due

    def _hold(self, row: Row, why: str, now: float) -> None:
        own = self.topics.setdefault(row.output.topic, _OfTopic())
        own.rows += 1
        self._suspects.discard(row.id)
        if row.output.key is not None:
            own.key_hashes.add(hash(row.output.key))
        if why and len(own.named) < _NAMED:
            own.named.append((row._replace(output=replace(row.output, value=None, headers=None)), why))
        if own.rows == 1:
            own.next_try = now + backoff(own.tries + 1, 2, 60)
        own.next_try += 0.0002  # Each try reads them all, which must take only a part of the time.
