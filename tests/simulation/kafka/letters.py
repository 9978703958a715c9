"""The model of the client's Producer as it is set up for dead letters: each goes by itself, and may time out."""

from functools import partial

from confluent_kafka import KafkaError

from tests.simulation.kafka.coordinator import Entry
from tests.simulation.kafka.producer import RETRY_S, Producer


class LetterProducer(Producer):
    def __init__(self, network, config):
        super().__init__(network, config)
        self._patience_s = config["delivery.timeout.ms"] / 1000

    def produce(self, topic, value, key, partition, report, _, timestamp, headers):
        self._enter()
        self._in_flight[report] = batch = [(Entry((topic, 0), key, value, headers), report)]
        arrive = partial(self._arrive, report, batch, self._scheduler.now + self._patience_s)
        self._scheduler.after(self._broker.latency_s(), arrive)

    def _arrive(self, place, batch, expires_at):
        broker, code = self._broker, KafkaError._MSG_TIMED_OUT
        if self._network.is_up:
            if (is_stored := broker.mishaps.letter_fault()) is not False:
                broker.observer.written([entry for entry, _ in batch])
            code = {None: None, True: code, False: KafkaError.TOPIC_AUTHORIZATION_FAILED}[is_stored]
        elif self._scheduler.now < expires_at:
            self._scheduler.after(RETRY_S, partial(self._arrive, place, batch, expires_at), self._network.gate)
            return
        self._scheduler.after(broker.latency_s(), partial(self._answer, place, batch, code), self._network.gate)

    def _stop(self, code):
        """It goes on."""

    def _note_trouble(self):
        """That of a letter excuses no repeat of another record."""
