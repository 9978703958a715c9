"""A state as a command sees it: in its changelog, as far as that is committed. It needs no worker."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import KafkaError

from kafkasup.shared.api.state import Window, is_state_name
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured, Trouble, nearest
from kafkasup.supervisor.commands.reach import bounds_of
from kafkasup.supervisor.commands.reader import read, unreadable
from kafkasup.worker.app.layouts import CHANGELOG, own_topic, state_of_topic
from kafkasup.worker.host.local_copy import LocalCopy, Place, connect
from kafkasup.worker.kafka.cluster import Cluster, Topic
from kafkasup.worker.state.entries import HEAD_KEY, Entry, Head, owner_of, read_head, unpack, users_key

_AT_ONCE = 10_000


class Found(NamedTuple):
    number: int
    """Of its partition."""
    entry_key: bytes
    value: bytes

    @property
    def key(self) -> bytes:
        return users_key(self.entry_key)

    @property
    def window(self) -> Window | None:
        return owner if isinstance(owner := owner_of(self.entry_key), Window) else None

    @property
    def entry(self) -> Entry:
        return unpack(self.value)


class Changelog:
    """Its methods raise Trouble."""

    def __init__(self, settings: Settings, cluster: Cluster, state: str) -> None:
        if not is_state_name(state):
            raise Misconfigured(f"{state!r} is no state's name. Those have letters, digits, '.', '_' and '-'.")
        if settings.is_embedded:
            raise Trouble("kafkasup dev keeps state only in its own process, and shows each change there.")
        self._settings = replace(settings, client={**settings.client, "isolation.level": "read_committed"})
        self._cluster, self.state, self.topic = cluster, state, own_topic(settings.group, state, CHANGELOG)
        self.heads: dict[int, Head] = {}
        """By partition, for those that have been read."""
        found = cluster.describe([self.topic])[self.topic]
        if isinstance(found, KafkaError) and found.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise unreadable(self.topic, found)
        self.partitions = found.partitions if isinstance(found, Topic) else 0

    def require(self) -> None:
        if not self.partitions:
            hint = nearest(self.state, state_names(self._settings, self._cluster))
            raise Trouble(f"Group {self._settings.group} has no state {self.state}: there is no {self.topic}.{hint}")

    def entries(self, is_wanted: Callable[[bytes], bool] = lambda _: True) -> Iterator[Found]:
        """Of the keys that are wanted, partition by partition. It takes disk and not memory."""
        self.require()
        bounds = bounds_of(self._cluster, [(self.topic, number) for number in range(self.partitions)])
        with tempfile.TemporaryDirectory(prefix="kafkasup-state-") as folder:
            copy = LocalCopy(connect(Path(folder, "entries")))
            for which, log in bounds.items():
                copy.clear(0)
                messages = read(self._settings, {which: range(log.first, log.readable_end)})
                while chunk := {each.key() or b"": each.value() for each in islice(messages, _AT_ONCE)}:
                    if (head := chunk.pop(HEAD_KEY, None)) is not None:
                        self.heads[which[1]] = self._head_of(head)
                    copy.write({key: value for key, value in chunk.items() if is_wanted(users_key(key))}, Place())
                yield from (Found(which[1], key, value) for key, value in copy.entries())
            copy.close()

    def _head_of(self, value: bytes) -> Head:
        try:
            return read_head(value)
        except ValueError as error:
            raise Trouble(f"Cannot read topic {self.topic}: {error}.") from None


def state_names(settings: Settings, cluster: Cluster) -> list[str]:
    """By the topics' names, so a group whose name begins with this one's may add some."""
    return sorted(filter(None, (state_of_topic(each, settings.group, CHANGELOG) for each in cluster.all_topics())))
