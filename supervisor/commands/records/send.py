"""`kafkasup send`. It writes as `context.send` does, so keys land on the same partitions."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import NamedTuple

from confluent_kafka import KafkaError
from confluent_kafka.admin import NewTopic  # type: ignore[attr-defined]

from kafkasup.shared.api.codec import RegistryError
from kafkasup.shared.api.outputs import Destination, Output, SendError
from kafkasup.shared.clock import Clock
from kafkasup.shared.config.producer_settings import outputs_config
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured, Trouble
from kafkasup.supervisor.commands.reach import reach_topic
from kafkasup.supervisor.commands.records.lines import LineReader, Shape
from kafkasup.worker.app.routes import Subscription
from kafkasup.worker.kafka.cluster import Cluster, Topic
from kafkasup.worker.kafka.destinations import Destinations
from kafkasup.worker.kafka.own_topics import TIMEOUT_S, outcome_of
from kafkasup.worker.kafka.writer import Writer, deliver
from kafkasup.worker.problems import Problems

_LONGEST_LINE = 64 << 20
_CHUNK_BYTES = 1 << 20


class Layout(NamedTuple):
    """Of a topic that is to be made. The broker's defaults say the rest."""

    partitions: int | None
    is_compacted: bool


def send(settings: Settings, topic: str, shape: Shape, layout: Layout | None) -> None:
    """With a `layout`, a missing topic is created."""
    shape.check()
    cluster = reach_topic(settings, topic, partial(_require_topic, settings, topic, layout))
    with _explained(""):
        reader = LineReader(settings, topic, shape)
    if sys.stdin.isatty():
        print("Type one record on each line. Ctrl-D ends.", file=sys.stderr)
    destinations, sent, number = Destinations(settings, cluster.describe_destinations, Clock()), 0, 0
    with closing(Writer(outputs_config(settings), cluster.producer, destinations)) as writer:
        for lines in _lines_so_far():
            outputs: list[Output] = []
            try:
                for line in lines:
                    number += 1
                    with _explained(f"Stopped at line {number}, after sending {_records(sent + len(outputs))}. "):
                        if len(line) > _LONGEST_LINE:
                            raise ValueError(f"It is longer than {_LONGEST_LINE >> 20} MB")
                        if (text := line.decode("utf-8-sig").removesuffix("\r")).strip():
                            destinations[topic].check(output := reader.output_of(text))
                            outputs.append(output)
            finally:
                with _explained(f"Only the first {_records(sent)} are sure to have been sent. "):
                    deliver(writer.write, outputs)
            sent += len(outputs)
    where = "on the embedded cluster" if settings.is_embedded else f"at {','.join(settings.brokers)}"
    print(f"Sent {_records(sent)} to {topic} {where}.")


def _lines_so_far() -> Iterator[list[bytes]]:
    """A typed line comes at once, and those of a file by the thousand."""
    rest = b""
    while chunk := os.read(0, _CHUNK_BYTES):
        *lines, rest = (rest + chunk).split(b"\n")
        yield lines
        if len(rest) > _LONGEST_LINE:
            break
    yield [rest]


@contextmanager
def _explained(opening: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        how = 'Save the input as UTF-8. Binary data goes in "value_base64", with --json.'
        raise Trouble(f"{opening}It is not text in UTF-8. {how}") from None
    except ImportError as error:
        extras = "'kafkasup[avro,protobuf,json-schema]'"
        raise Misconfigured(f"{opening}That format needs {error.name}: pip install {extras}") from None
    except (ValueError, RecursionError, SendError, RegistryError, Trouble) as error:
        raise Trouble(f"{opening}{str(error).rstrip('.')}.") from None


def _require_topic(settings: Settings, topic: str, layout: Layout | None) -> None:
    cluster = Cluster(settings, Subscription([topic], settings), Problems(log=False))
    found = cluster.describe([topic])[topic]
    if isinstance(found, Topic) and layout is not None:
        _compare(cluster, topic, found, layout)
    if isinstance(found, Topic) or found.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
        return
    if layout is None:
        raise Trouble(f"{cluster.explain(topic, found)} To create it, pass --create-topic.")
    admin, config = cluster.admin, {"cleanup.policy": "compact"} if layout.is_compacted else {}
    new = NewTopic(topic, layout.partitions or -1, config=config)
    error = outcome_of(admin.create_topics([new], request_timeout=TIMEOUT_S)[topic])
    if isinstance(error, KafkaError) and error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
        raise Trouble(f"Cannot create topic {topic}: {error.str().rstrip('.')}.")
    until = time.monotonic() + TIMEOUT_S
    while not isinstance(cluster.describe([topic])[topic], Topic) and time.monotonic() < until:
        time.sleep(0.05)
    print(f"Created topic {topic}.")


def _compare(cluster: Cluster, topic: str, found: Topic, layout: Layout) -> None:
    if layout.partitions not in (None, found.partitions):
        print(f"Topic {topic} exists, and keeps its number of partitions: {found.partitions}.", file=sys.stderr)
    if layout.is_compacted and not cluster.describe_destinations([topic]).get(topic, Destination()).needs_key:
        print(f"Topic {topic} exists, so --compact has no effect.", file=sys.stderr)


def _records(count: int) -> str:
    return "1 record" if count == 1 else f"{count:,} records"
