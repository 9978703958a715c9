"""The model of the client's Producer, as it is set up for outputs: idempotent, and with no gaps."""

import math
from collections import defaultdict, deque
from functools import partial

from confluent_kafka import KafkaError, KafkaException
from greenlet import getcurrent

from kafkasup.worker.core import metadata
from tests.simulation.kafka.coordinator import Entry
from tests.simulation.kafka.link import Link
from tests.simulation.scheduler import Killed

RETRY_S = 0.1
_SLOW_S = 0.1


class Producer:
    def __init__(self, network, config):
        self._network, self._broker, self._scheduler = network, network.broker, network.broker.scheduler
        self._id, self._epoch = config.get("transactional.id"), None
        self._timeout_s = int(config["transaction.timeout.ms"]) / 1000 if self._id else math.inf
        self._link = Link(network, math.inf)
        self._queued, self._in_flight = defaultdict(deque), {}
        """By topic and partition: pairs of an entry and its delivery report."""
        self._reports, self._reports_success = [], not config.get("delivery.report.only.error")
        self._fatal = self._abortable = self._waiter = None
        self._call = None
        """The name and the answers of a call that has timed out."""

    def produce(self, topic, value, key, partition, report, _, timestamp, headers):
        self._enter()
        place = self._broker.coordinator.place_of(topic, key, partition)
        self._queued[place].append((Entry(place, key, value, headers), report))

    def poll(self, _):
        while self._reports:
            report, code = self._reports.pop(0)
            if report is not None:
                report(code and KafkaError(code), None)

    def flush(self, timeout_s):
        for place in list(self._queued):
            self._launch(place)
        if not self._wait_until(lambda: not (self._queued or self._in_flight), timeout_s):
            self._note_trouble()
        self.poll(0)
        return len(self._queued) + len(self._in_flight)

    def purge(self):
        """What is in flight may still arrive."""
        self._purge_queue()
        while self._in_flight:
            self._fail(self._in_flight.popitem()[1], KafkaError._PURGE_INFLIGHT)

    def list_topics(self, topic, timeout_s):
        self._enter()

    def init_transactions(self, timeout_s):
        def serve():
            self._epoch = self._broker.coordinator.fence(self._id)

        self._ask("init", serve, timeout_s)

    def begin_transaction(self):
        self._enter()

    def send_offsets_to_transaction(self, listed, group_metadata, timeout_s):
        member, sent_as = group_metadata
        offsets = {(each.topic, each.partition): (each.offset, each.metadata, each.leader_epoch) for each in listed}
        commits = {which: metadata.decode(*each[:2]) for which, each in offsets.items()}
        stored = partial(member.note_commit, commits, offsets)
        terms = self._id, self._epoch, self._timeout_s, sent_as, offsets, stored
        try:
            self._ask("offsets", lambda: self._broker.coordinator.add_offsets(*terms), timeout_s)
        except KafkaException as error:
            self._broker.observer.refused(member, offsets, error.args[0].code())
            raise

    def commit_transaction(self, timeout_s):
        self._ask("commit", partial(self._broker.coordinator.end, self._id, self._epoch, commits=True), timeout_s)

    def abort_transaction(self, timeout_s):
        self._abortable = None
        self._ask("abort", partial(self._broker.coordinator.end, self._id, self._epoch, commits=False), timeout_s)

    def _enter(self):
        if self._network.gate.is_dead:
            raise Killed
        if self._fatal or self._abortable:
            raise KafkaException(KafkaError(self._fatal or self._abortable, fatal=bool(self._fatal)))

    def _ask(self, name, serve, timeout_s):
        self._enter()
        if self._call is None:
            self._call = name, (answers := [])
            self._link.send(
                serve, lambda code: (answers.append(code), self._wake()), self._broker.mishaps.commit_fault()
            )
        elif self._call[0] != name:
            raise KafkaException(KafkaError(KafkaError._CONFLICT))
        began, answers = self._scheduler.now, self._call[1]
        is_answered = self._wait_until(lambda: answers, timeout_s)
        if not is_answered or answers[0] or self._scheduler.now > began + _SLOW_S:
            self._note_trouble()
        if not is_answered:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, retriable=True))
        self._call = None
        if answers[0]:
            self._stop(answers[0])
            self._enter()

    def _stop(self, code):
        if self._id is None or code == KafkaError._FENCED:
            self._fatal = code
        else:
            self._abortable = code
        self._purge_queue()

    def _launch(self, place):
        if place not in self._in_flight and (queue := self._queued.get(place)):
            batch = [queue.popleft() for _ in range(min(len(queue), self._scheduler.random.choice((1, 5, 1000))))]
            self._in_flight[place] = batch
            if not queue:
                del self._queued[place]
            arrive = partial(self._arrive, place, batch, self._scheduler.now + self._timeout_s)
            self._scheduler.after(self._broker.latency_s() + self._broker.mishaps.write_delay_s(), arrive)

    def _arrive(self, place, batch, expires_at):
        broker, entries = self._broker, [entry for entry, _ in batch]
        if self._network.is_up:
            is_refused = broker.mishaps.refuses(entries)
            terms = self._id, self._epoch, self._timeout_s
            code = KafkaError.INVALID_TIMESTAMP if is_refused else broker.coordinator.append(entries, *terms)
        elif self._scheduler.now < expires_at:
            again = partial(self._arrive, place, batch, expires_at)
            self._scheduler.after(RETRY_S, lambda: self._in_flight.get(place) is batch and again(), self._network.gate)
            return
        else:
            code = KafkaError._MSG_TIMED_OUT
        late_s = broker.latency_s() + broker.mishaps.write_delay_s()
        self._scheduler.after(late_s, partial(self._answer, place, batch, code), self._network.gate)

    def _answer(self, place, batch, code):
        if self._in_flight.get(place) is batch:
            del self._in_flight[place]
            if code:
                self._fail(batch, code)
                self._stop(code)
            elif self._reports_success:
                self._reports += [(report, None) for _, report in batch]
            self._launch(place)
            self._wake()

    def _purge_queue(self):
        while self._queued:
            self._fail(self._queued.popitem()[1], KafkaError._PURGE_QUEUE)

    def _fail(self, batch, code):
        self._note_trouble()
        self._reports += [(report, code) for _, report in batch]

    def _note_trouble(self):
        self._broker.observer.write_in_trouble(self._network.process)

    def _wake(self):
        if self._waiter is not None:
            self._scheduler.wake(self._waiter)

    def _wait_until(self, condition, timeout_s):
        until, self._waiter = self._scheduler.now + timeout_s, getcurrent()
        while not condition() and self._scheduler.now < until:
            self._scheduler.wait(until - self._scheduler.now)
        self._waiter = None
        return bool(condition())
