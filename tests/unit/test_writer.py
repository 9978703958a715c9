"""A writer on a producer that answers only when the test says so."""

from types import SimpleNamespace

from confluent_kafka import KafkaError

from kafkasup.shared.clock import Clock
from kafkasup.shared.config.producer_settings import letters_config
from kafkasup.shared.config.settings import Settings
from kafkasup.worker.kafka.destinations import Destinations
from kafkasup.worker.kafka.writer import UNANSWERED, Letter, Writer


def test_a_refused_letter_leaves_the_others_on_their_way():
    produced, purges, settings = [], [], Settings(group="g")
    producer = SimpleNamespace(
        produce=lambda *arguments: produced.append(arguments[4]),
        flush=lambda _: sum(each.error is UNANSWERED for each in produced),
        purge=lambda: purges.append(True),
        poll=lambda _: 0,
    )
    writer = Writer(letters_config(settings), lambda _: producer, Destinations(settings, lambda _: {}, Clock()))
    slow, large = letters = [Letter("dlt", b"", None, 100) for _ in range(2)]
    assert writer.advance(letters, lambda: True) == []
    large(KafkaError(KafkaError.MSG_SIZE_TOO_LARGE))
    assert writer.advance([], lambda: True) == [large]
    assert (writer.unanswered, purges) == ([slow], [])
    slow(None)
    assert (writer.advance([], lambda: True), writer.unanswered, produced) == ([], [], letters)
