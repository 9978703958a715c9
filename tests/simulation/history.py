"""What happened in one seed, as the handlers, the broker and the kernel saw it. The verdict has nothing else."""

import math
import zlib
from asyncio import CancelledError
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from confluent_kafka import KafkaError

from kafkasup import Retry
from kafkasup.shared.ipc.board import LOAN, TOKEN
from kafkasup.worker.app.errors import Postponed
from kafkasup.worker.core.ledger import read_progress
from kafkasup.worker.core.metadata import MOVED
from tests.simulation.kafka.broker import Observer
from tests.simulation.kafka.log import EPOCH_MS
from tests.simulation.outputs import record_of


@dataclass(eq=False, slots=True)
class Tenure:
    """One member's hold of one partition."""

    process: object
    member: object = field(repr=False)
    began: float
    ended: float = math.inf
    expired_at: float = math.inf
    """When the broker ended the member's session."""
    is_lost: bool = False
    committed_at: float = -math.inf
    refused_at: float = -math.inf
    """When the broker last took a commit of it, and last failed to take one or to tell the last."""


@dataclass(eq=False, slots=True)
class Call:
    messages: list
    process: object
    seat: int
    tenure: Tenure = field(repr=False)
    start: float
    end: float | None = None
    error: type | None = None
    left_at: float = math.inf
    """When its thread went on to something else. Until then it counts as running."""
    answered_at: float = math.inf
    """If it was lent: when its owner was sent the outcome."""
    is_paused: bool = False
    token: int = field(default=0, repr=False)
    doubted_since: float | None = None
    """The end of a long freeze, if the broker has not taken a commit of its partition since."""
    has_returned: bool = False
    """The handler has. Its store's transaction may fail all the same."""
    was_in_doubt: bool = False
    """Its store has committed, and the answer was lost."""

    @property
    def is_charged(self):
        """Whether it may count as one of its record's attempts."""
        return self.error not in (None, ConnectionError, Retry, Postponed, CancelledError)


class Jump(NamedTuple):
    """The broker has taken the first commit of a seek. An instruction that outlives a crash may make several."""

    at: float
    serial: int
    told: object
    is_as_told: bool


class History(Observer):
    def __init__(self, world):
        self._world, self._stamp, self._note = world, world.scheduler.stamp, world.note
        self.calls = []
        self.tenures, self.commits = defaultdict(list), defaultdict(list)
        """By partition. A commit is its time, the first serial that it does not pass, and the Commit."""
        self.given_up_at, self.gone_at = {}, {}
        """By message: when it was first set aside, and when a cut, retention or a seek took it out of the way."""
        self.removed = set()
        """The messages that a cut or retention has taken from the log."""
        self.told, self.jumps = [], defaultdict(list)
        """All instructions, and by partition what seeks have done."""
        self.overtakers = {}
        """By a message that a commit or a journal has called finished: an earlier one of its lane that it has not."""
        self.exceptions, self.outlived_an_error, self.journalled_early = [], [], []
        self.enclosed_at = {}
        """By message. With exactly_once its lane goes on before its dead letter is written."""
        self.sent, self.written_at = {}, {}
        """By value, each output's call, message and number. By record and number, when it could first be read."""
        self.write_troubles = defaultdict(list)
        """Their times, by process."""
        self.peaks = defaultdict(int)
        self.done = set()
        """The messages that have succeeded or were set aside, since any seek back to them."""
        self.on_loan = lambda borrower, owner: None
        """For each call of a record that was lent."""
        self.on_loss = lambda process: None
        """As a consumer is about to hear that it has lost partitions."""
        self._held, self._by_token, self._lent = defaultdict(dict), {}, defaultdict(list)
        self._jumped, self._orders = set(), {each.name: each.order for each in world.scenario.topics}

    def digest(self):
        calls = [(each.start, each.end, each.process.pid, each.seat, each.messages[0].serial) for each in self.calls]
        return zlib.crc32(repr((calls, self.commits)).encode())

    def was_sent_back(self, message, since, until):
        return any(since < each.at < until and each.serial <= message.serial for each in self.jumps[message.which])

    def started(self, process, seat, messages):
        which, row = messages[0].which, process.rows[seat]
        owner = process.neighbours.lender if row[LOAN] else process
        tenure = self._by_token.get(row[TOKEN]) or next(t for t in self.tenures[which][::-1] if t.process is owner)
        call = Call(messages, process, seat, tenure, self._stamp(), is_paused=which in owner.paused)
        call.token = row[TOKEN]
        if owner.thawed_at > tenure.committed_at:
            call.doubted_since = owner.thawed_at
        if row[LOAN]:
            self._lent[process, row[LOAN]].append(call)
            self.on_loan(process, owner)
        if row.call is not None:
            row.call.left_at = call.start
        row.call = call
        self.calls.append(call)
        self._note("starts {}", messages)
        return call

    def ended(self, call, error):
        call.end, call.error = self._stamp(), error
        if error is None:
            self.done.update(call.messages)
        self._note("ends {} with {}", call.messages, error)

    def answered(self, process, answer):
        calls = self._lent[process, answer.number]
        for call in calls[: None if answer.result else max(answer.started - 1, 0)]:
            call.answered_at = self._stamp()
            calls.remove(call)

    def giving_up(self, settings, message):
        if settings.on_failure == "skip":
            self.given_up(message)
        elif settings.exactly_once:
            self.enclosed_at.setdefault(message, self._stamp())

    def given_up(self, message):
        self.given_up_at.setdefault(message, self._stamp())
        self.done.add(message)
        self._note("{} is set aside", message)

    def gone(self, messages):
        self.removed.update(messages)
        self.gone_at = dict.fromkeys(messages, self._stamp()) | self.gone_at

    def queued(self, process, records):
        self.peaks[process.pid] = max(self.peaks[process.pid], records)

    def letter_of(self, entry):
        """The message that it stands for."""
        of = {name.removeprefix("kafka_dlt-original-"): value for name, value in entry.headers}
        log = self._world.broker.logs[of["topic"].decode(), int.from_bytes(of["partition"])]
        return log.by_serial[int.from_bytes(of["timestamp"]) - EPOCH_MS]

    # What the model broker tells.

    def written(self, entries):
        for entry in entries:
            if entry.headers:
                self.given_up(self.letter_of(entry))
            else:
                _, message, part = self.sent[entry.value]
                self.written_at.setdefault((record_of(message), part), self._stamp())
                self._note("output {} of {} can be read", part, message)

    def write_in_trouble(self, process):
        self.write_troubles[process].append(self._stamp())

    def assigned(self, member, partitions):
        self._note("is assigned {}", partitions)
        for which in partitions:
            self._held[member][which] = tenure = Tenure(member.network.process, member, self._stamp())
            tenure.expired_at = self._stamp() if member.has_expired else math.inf
            self.tenures[which].append(tenure)

    def lost(self, member, partitions):
        for which in partitions:
            self._held[member][which].is_lost = True
        if partitions:
            self.on_loss(member.network.process)

    def released(self, member, partitions):
        self._note("has released {}", partitions)
        for which in partitions:
            if (tenure := self._held[member].pop(which, None)) is not None:
                tenure.ended = self._stamp()
                self._look_at_journals(which, tenure)

    def _look_at_journals(self, which, tenure):
        """They must be right even if the next owner is on another host, and never reads them."""
        files, log = tenure.process.run_dir.journals[which], self._world.broker.logs[which]
        for _, _, commit in self.commits[which][-1:]:
            if (words := files.get((commit.token, "ledger"))) is None or commit.epoch != log.epoch:
                continue
            self._note_overtaking(which, replace(commit, progress=(progress := read_progress(words))))
            for each in log.records(max(commit.progress.commit_point, log.first), progress.frontier):
                is_written = not self._world.service.parts_of(each) or (record_of(each), 0) in self.written_at
                is_new = progress.is_finished(each.offset()) and not commit.progress.is_finished(each.offset())
                if is_new and not (is_written or each in self.given_up_at or each in self.gone_at):
                    self.journalled_early.append(each)

    def expired(self, member):
        self._note("a session of {} runs out", member.network.process)
        for tenure in self._held[member].values():
            tenure.expired_at = min(tenure.expired_at, self._stamp())

    def refused(self, member, partitions, code=None):
        self._note("{} gets {} for {}", member.network.process, code and KafkaError(code).name(), list(partitions))
        for tenure in filter(None, map(self._held[member].get, partitions)):
            tenure.refused_at = self._stamp()
            # It may hear of that inside a revoke, and then its listener is never told.
            tenure.is_lost |= code in (KafkaError.FENCED_INSTANCE_ID, KafkaError.UNKNOWN_MEMBER_ID)

    def committed(self, member, commits):
        now, held = self._stamp(), self._held[member]
        for which, commit in commits.items():
            self._note("{} commits {} {}", member.network.process, which, commit)
            serial = self._world.broker.logs[which].serial_at(commit.progress.commit_point, commit.epoch)
            self._note_jump(member.network.process, which, commit, serial, now)
            self._note_overtaking(which, commit)
            self.commits[which].append((now, serial, commit))
            if commit.token != MOVED and (tenure := held.get(which)) is not None:
                self._by_token.setdefault(commit.token, tenure).committed_at = now

    def _note_overtaking(self, which, commit):
        """An unfinished record may run again. That must not be after a later one of its lane."""
        log, order, progress = self._world.broker.logs[which], self._orders[which[0]], commit.progress
        if not progress.holes or order == "none" or commit.epoch != log.epoch:
            return
        holes, waiting = set(progress.holes), {}
        for message in log.records(max(progress.commit_point, log.first), progress.frontier):
            if (lane := message.key() if order == "key" else "all") is None:
                continue
            if message.offset() in holes:
                waiting.setdefault(lane, message)
            elif lane in waiting:
                self.overtakers.setdefault(message, waiting[lane])

    def _note_jump(self, process, which, commit, serial, now):
        if commit.token == MOVED:  # For a store's sake, ahead of the assignment's own commit.
            told = process.disk.last_told.get(which)
        else:
            told = next((each for each in self.told if commit.token in each.tokens), None)
        if told is None or told.instruction.kind != "seek" or commit.token in self._jumped:
            return
        self._jumped |= {commit.token} - {MOVED}
        log, offset = self._world.broker.logs[which], told.instruction.offset
        has_changed = offset < log.first or log.epoch != told.epoch
        is_as_told = commit.progress.commit_point == commit.progress.frontier == offset
        self.jumps[which].append(Jump(now, serial, told, is_as_told or has_changed))
        self.gone_at = dict.fromkeys(log.by_serial[self.commits[which][-1][1] : serial], now) | self.gone_at
        self.done.difference_update(log.by_serial[serial:])
