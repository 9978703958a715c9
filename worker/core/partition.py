"""One assignment of one partition, from its claim to its hand-over.

It is a state machine, and each of its calls leaves it valid. A record is in just one place at any time:

    backlog -> lanes -> running -> outbox -> finished
                 ^         |
                 `- waits -'

Two rules hold throughout. The ledger never calls a record finished before its effects are safe. And a lane is free only
once its record cannot finish behind the next. A timer's job joins the lanes at once, and then goes the same way.
"""

import enum
from collections.abc import Mapping, Sequence, Set
from itertools import takewhile
from typing import NamedTuple

from kafkasup.shared.api.outputs import Output
from kafkasup.shared.backoff import backoff
from kafkasup.shared.timer_ids import is_timer
from kafkasup.worker.core.attempts import AttemptsTable
from kafkasup.worker.core.branch import Branch
from kafkasup.worker.core.events import LetterCommitted
from kafkasup.worker.core.failure import Failure, Fault, Interruption, TimerFirst
from kafkasup.worker.core.handler_state import BORROWER
from kafkasup.worker.core.history import History
from kafkasup.worker.core.jobs import Effects, Job, bytes_of
from kafkasup.worker.core.ledger import Ledger
from kafkasup.worker.core.metadata import Commit, fitted
from kafkasup.worker.core.origin import Origin
from kafkasup.worker.core.outbox import Outbox, Returned, Unsent
from kafkasup.worker.core.policy import Outside, Policy
from kafkasup.worker.core.progress import Progress
from kafkasup.worker.core.runs import Run
from kafkasup.worker.core.snapshot import Cap, KeySample, PartitionSnapshot
from kafkasup.worker.core.sorter import LOOK_AHEAD, Choose, Sorter
from kafkasup.worker.core.timeline import Timeline
from kafkasup.worker.core.totals import ConsumerTotals
from kafkasup.worker.core.triage import Triage

_POSTPONED_S = 2


class State(enum.Enum):
    """Records start only while it is ACTIVE. It never comes back from the last three."""

    CONFIRMING = enum.auto()
    """The broker does not have this assignment's token, or the log's epoch. So the last commit's epoch always covers
    all that the journal and the store have noted since, and they need none of their own."""
    ACTIVE = enum.auto()
    PAUSED = enum.auto()
    """By an operator. When it is resumed it may still have to be confirmed."""
    FENCED = enum.auto()
    """Its store has another owner's token."""
    REFUSED = enum.auto()
    """An effect cannot be written. It takes a new claim to go back to its record."""
    CLOSED = enum.auto()
    """What was queued is dropped, and what runs may still finish."""


ACTIVE, CLOSED = State.ACTIVE, State.CLOSED
"""For what runs once a record. Python 3.11 takes 0.1 µs to find a member of an enum."""


class Start(NamedTuple):
    """What a claim has found out."""

    origin: Origin
    progress: Progress
    routes: Sequence[int]
    ledger: Ledger
    attempts: AttemptsTable
    """These two are its crash journal. Making them writes files, so the core does not."""
    choose: Choose | None = None
    topic_id: int = 0
    epoch: int | None = None
    first_count: int = 0
    mark: int = 0
    """See `Commit` for these two."""
    histories: Mapping[int, History] = {}
    timeline: Timeline | None = None


class Checkpoint(NamedTuple):
    commit: Commit
    returned: tuple[Returned, ...] = ()
    """Jobs that it calls finished, though their effects are not written yet. Those go in its transaction."""


class Waits(NamedTuple):
    """A job that keeps its lane, but no thread."""

    job: Job
    until: float | None
    """None while it is held, or is being given up."""


class Partition:
    """Others may read its public fields. Only `Core` calls what changes it."""

    def __init__(
        self, start: Start, branches: dict[int, Branch], totals: ConsumerTotals, policy: Policy, outside: Outside
    ) -> None:
        self.origin, self.id, self.token = start.origin, start.origin.partition, start.origin.token
        self.topic_id, self.totals, self.has_rivals = start.topic_id, totals, len(branches) > 1
        self.state = State.CONFIRMING
        self.position = start.progress.commit_point
        """All records below it have been admitted, are finished or do not exist."""
        self.epoch = start.epoch
        """The latest leader epoch of the log that is being read."""
        self.committed: Commit | None = None
        self.records = 0
        """Admitted and unfinished."""
        self.running = 0
        """Jobs that an executor has, or whose dead letter is on its way."""
        self._first_count, self._branches, self._policy, self._tell = start.first_count, branches, policy, outside.tell
        self._bytes, self._mark, self._to_wall = 0, start.mark, outside.to_wall
        self.timeline = start.timeline
        self._delivered_time = self.time
        self._ledger, self._keys = start.ledger, KeySample(outside)
        self._outbox = Outbox(has_state=start.origin.shard is not None)
        handlers = {route: each.handler for route, each in branches.items()}
        self._triage = Triage(start.origin, handlers, start.histories, start.attempts, outside)
        self._sorter = Sorter(branches, start.choose, self._ledger, self._triage.histories)
        totals.count_states(confirming=1, halted=0)
        totals.note_change(self.token)

    def __str__(self) -> str:
        return str(self.origin)

    # What others may ask.

    @property
    def routes(self) -> Set[int]:
        return self._branches.keys()

    @property
    def bytes(self) -> int:
        return self._bytes + self._outbox.bytes

    @property
    def time(self) -> int:
        """See `Timeline`."""
        return 0 if self.timeline is None else self.timeline.time

    @property
    def backlog(self) -> int:
        """How many records have yet to be let in."""
        return len(self._sorter.backlog)

    @property
    def is_brisk(self) -> bool:
        return self._sorter.is_brisk()

    @property
    def is_full(self) -> bool:
        return self._sorter.is_full

    @property
    def batch_due(self) -> float | None:
        """When its next batch has waited enough. None unless one is filling."""
        sorter = self._sorter
        is_filling = sorter.batch_wait is not None and sorter.backlog and not self._policy.is_fed_in_rounds
        return sorter.batch_due if is_filling else None

    @property
    def inherited(self) -> Progress | None:
        """What earlier owners have finished ahead of the commit point, until this one is past that."""
        return self._ledger.inherited

    @property
    def unsent(self) -> Unsent:
        return self._outbox.unsent

    @property
    def awaits_answer(self) -> bool:
        """Whether it has outputs that are written with no commit."""
        return bool(self._outbox.entries) and not self._policy.is_transactional

    @property
    def is_stopped_by_outbox(self) -> bool:
        """Whether records in the outbox take all the ledger's room."""
        return bool(self._outbox.entries and self._sorter.backlog) and self._sorter.lanes.is_empty

    @property
    def is_waiting_for_a_batch(self) -> bool:
        return self.state is ACTIVE and self._sorter.lanes.is_empty

    @property
    def has_other_lanes(self) -> bool:
        """Whether its backlog may have records that can start beside those that are out."""
        return bool(self.backlog) and not self._sorter.is_one_lane

    @property
    def is_skipping(self) -> bool:
        return self._triage.skipping is not None

    @property
    def is_ending(self) -> bool:
        return self.state in (CLOSED, State.FENCED, State.REFUSED)

    @property
    def is_under_way(self) -> bool:
        """Whether more of it will finish even if nothing starts, and nothing is committed."""
        return bool(self.running) or self.awaits_answer

    @property
    def is_busy(self) -> bool:
        """Whether a record of it runs, or only waits for a thread. A slowed call waits for more than that."""
        return self.is_under_way or any(each.ready and not self.is_slowed(each) for each in self._branches.values())

    @property
    def is_working(self) -> bool:
        """Whether a record that was let in is unfinished."""
        return self.records > self.backlog

    @property
    def has_attempts(self) -> bool:
        return not self._triage.attempts.is_empty

    @property
    def refused_offsets(self) -> list[int]:
        """Of records that had an output among some that the broker refused."""
        return [offset for offset, history in self._triage.histories.items() if history.sends_alone]

    def has_history(self, offset: int) -> bool:
        return offset in self._triage.histories

    def is_slowed(self, branch: Branch) -> bool:
        return branch.handler.breaker.is_slowed and self._triage.skipping is None

    def checkpoint(self, room_bytes: float) -> Checkpoint:
        """What may be committed now. If effects go with the commit, with about that many bytes of them at most."""
        if self.committed is not None and self._is_idle():
            return Checkpoint(self.committed)
        returned = self._outbox.oldest(room_bytes) if self._policy.is_transactional else ()
        jobs, frontier = [job for entry in returned for job in entry.jobs], self._end_of_gap()
        if jobs and jobs[-1].batch is not None:
            progress = self._ledger.progress(max(frontier, jobs[-1].last_offset + 1))
        else:
            progress = self._ledger.progress(frontier, jobs)
        known = self._triage.suspects(), self._triage.attempts.all()
        time = self.time if self._outbox.is_all(returned) else returned[-1].time if returned else self._delivered_time
        commit = Commit(self.token, self.topic_id, progress, *known, self.epoch, self._first_count, self._mark, time)
        return Checkpoint(fitted(commit), returned)

    def writable(self, now: float) -> tuple[Returned, ...] | None:
        """With no transaction. None if it may have been replaced: old outputs must not land behind the new owner's."""
        is_ours = self.committed is not None and now <= self.totals.trusted_until
        return tuple(self._outbox.entries) if is_ours else None

    def snapshot(self, running: list[int], *, has_turn: bool, goes_on_sampling: bool) -> PartitionSnapshot:
        """`running` are offsets that executors were in a moment ago. The ledger does not list a batch."""
        failing, entries = self._triage.failing, self._outbox.entries
        offsets = [*failing, *([entries[0].jobs[0].offset] if entries else ())]
        if self.is_working:
            progress = self._ledger.own_progress()
            offsets += [*progress.holes[:1], *(each for each in running if not progress.is_finished(each))]
        elif self.backlog and has_turn and self.state is ACTIVE:
            offsets.append(self._sorter.backlog[0].offset)
        failed = (job for job in reversed(failing.values()) if job.history and job.history.fault is not Fault.NOBODY)
        lowest, keys = min(offsets, default=None), self._keys.take(goes_on=goes_on_sampling)
        if self.timeline is not None and lowest not in failing and lowest not in running:
            lowest = next(filter(is_timer, failing), lowest)  # That record may only be waiting for it.
        return PartitionSnapshot(
            lowest, failing.get(-1 if lowest is None else lowest), next(failed, None), keys, self._cap()
        )

    @property
    def admitted(self) -> int:
        return self._keys.seen

    # Its state.

    def confirm(self, commit: Commit | None) -> None:
        """The broker has this. None takes that back: it takes a new commit to show that the partition is ours."""
        self._pass_gap()
        self.committed = commit
        self._ledger.tidy()
        if not self._triage.is_empty:
            self._triage.forget_finished(self._ledger.progress())
        self._reconsider()

    def set_epoch(self, epoch: int) -> None:
        self._pass_gap()
        self.epoch = epoch
        self._reconsider()

    def pause(self, is_paused: bool) -> None:
        """Unlike `close`, this keeps what is queued."""
        self._enter(State.PAUSED if is_paused else ACTIVE if self._is_confirmed() else State.CONFIRMING)

    def close(self) -> None:
        """Start nothing more. What is queued stays unfinished, and no longer counts against the budget."""
        if self.state is not CLOSED:
            self.totals.add(-self.records, -self.bytes, -self._outbox.records)
            self._enter(CLOSED)
            self._sorter.clear()
            for job in self._triage.failing.values():
                self._triage.let_go(job)

    def abandon(self) -> None:
        """Close it, and write no more of its outputs. The records that sent those stay unfinished."""
        self.close()
        self._outbox.drop()

    def refuse(self, refused: Set[Output]) -> None:
        """The broker will never take these. What returned before them can still be delivered."""
        records, size = self._outbox.records, self._outbox.bytes
        for job in self._outbox.refuse(refused):
            self._triage.send_alone(job)
        self._count_outbox(records, size)
        self._enter(State.REFUSED)

    def rewind(self) -> None:
        """Its state can no longer be trusted, or kept. Nothing that has returned is written."""
        records, size = self._outbox.records, self._outbox.bytes
        self._outbox.drop()
        self._count_outbox(records, size)
        self._enter(State.REFUSED)

    def skip_failing(self, errors: list[str] | None, now: float) -> bool:
        """Dead-letter all that fails, or with None stop that. Returns False once records succeed again."""
        self._triage.skip_failing(errors, now)
        worked_at = max(each.handler.breaker.last_success_began for each in self._branches.values())
        skipping = self._triage.skipping
        return skipping is not None and skipping.goes_on(worked_at, now, is_paused=self.state is State.PAUSED)

    # From the source into the lanes.

    def admit(self, jobs: list[Job], position: int, now: float) -> None:
        """The jobs are every unfinished record that exists between the last position and this one."""
        if self.state is CLOSED or (not jobs and position <= self.position):
            return
        self._pass_gap()
        self.position = max(self.position, position)
        self.totals.note_change(self.token)
        if self.timeline is not None:
            self.timeline.admit(jobs, self.position, int(self._to_wall(now) * 1000))
        if jobs:
            self._keys.add(jobs)
            self._sorter.add(jobs, now)
            self._count_in(jobs)

    def note_end(self, end: int, time: int) -> None:
        """See `Timeline.note_end`. The clock stands still unless it is active."""
        if self.timeline is not None and self.state is ACTIVE:
            self.timeline.note_end(end, time, self.position)

    def admit_timers(self, timers: list[Job]) -> None:
        """They are due. Any that is firing already is left out."""
        if (timeline := self.timeline) is not None and self.state is ACTIVE:
            self._sorter.lanes.add(self._firing(timeline, [job for job in timers if job.offset not in timeline.firing]))

    def forget_timers(self) -> None:
        """No timer is left that an earlier owner may have tried."""
        if self.timeline is not None and not self.timeline.firing:
            self._triage.forget_timers()

    def set_full(self, is_full: bool) -> None:
        self._sorter.set_full(is_full)

    def forget_inherited(self) -> None:
        """What earlier owners finished ahead of the commit point is no longer in the log."""
        self._ledger.forget_inherited()

    def let_in(self, most: int, now: float) -> int:
        return self._sorter.let_in(most, now)

    # To an executor and back.

    def next_job(self, branch: Branch, now: float) -> Job | None:
        """The one that `start` would begin with. It lets records in as needed."""
        if self.state is not ACTIVE:
            return None
        is_short = branch.ready_jobs < LOOK_AHEAD or branch.handler.breaker.is_slowed
        if is_short and self._sorter.backlog and not self._policy.is_fed_in_rounds:
            self._sorter.let_in_enough(branch, now, has_failures=bool(self._triage.failing))
        return branch.ready[0][0] if branch.ready else None

    def has_work(self, branch: Branch) -> bool:
        """Whether `next_job` may find one."""
        return bool(branch.ready or (self._sorter.backlog and not self._policy.is_fed_in_rounds))

    def set_aside(self, branch: Branch, now: float) -> Waits | None:
        """For a next job that has a history. None if it is to be called now."""
        (job,) = branch.take(1)
        assert job.history is not None
        job = self._triage.came_up(job, history := job.history, now)
        is_hastened = self._triage.skipping is not None and history.fault is not Fault.NOBODY
        if history.failure is not None or not (now >= history.not_before or is_hastened):
            return self._wait(job)
        branch.make_ready([job], is_urgent=True)
        return None

    def start(self, branch: Branch, thread: int, now: float, width: int, *, is_single: bool) -> Run:
        """With a `width` above 1, it is a wide run if the handler is too slow for a long one."""
        handler, first = branch.handler, branch.ready[0]
        is_wide = width > 1 and handler.run_length == 1 == len(first) and first[0].batch is None
        jobs = branch.take_wide(width) if is_wide else branch.take(1 if is_single else handler.run_length)
        if is_single and len(jobs) > 1:  # They were grouped for a longer run.
            self._sorter.lanes.free([], jobs[0], jobs[1:])
            del jobs[1:]
        self.running += len(jobs)
        cells, is_behind = self._ledger.cells, self._outbox.holds_lanes_back
        return Run(self.origin, handler.route, thread, now, jobs, cells, is_behind, is_wide)

    def lend(self, branch: Branch, length: int, now: float, *, keeps_last: bool) -> Run | None:
        """A run of about that length for another worker. It leaves at least half of what is ready."""
        length = 1 if self._sorter.batch_wait is not None else min(length, self.records // 4 or 1)
        if self.backlog and not self._policy.is_fed_in_rounds:
            self._sorter.let_in_for_a_loan(branch, length, self.records - self.backlog, now)
        jobs = self._sorter.lanes.take_stretches(branch, length, keep=max(len(branch.ready) // 2, keeps_last))
        self.running += len(jobs)
        cells, is_behind = self._ledger.cells, self._outbox.holds_lanes_back
        return Run(self.origin, branch.handler.route, BORROWER, now, jobs, cells, is_behind) if jobs else None

    def settle(self, run: Run, done: list[Job], kept: Job | None, unstarted: list[Job], now: float) -> None:
        """Jobs of a run, in its order. Those that are `done` have succeeded, and `kept` still counts as running."""
        self.running -= len(done) + len(unstarted)
        if self.timeline is not None:
            self.timeline.handled(done)
        if done and not (run.is_behind_effects and self._keep_in_outbox(done, now)):
            self._finish(done)
        if self.state is not CLOSED:
            self._sorter.lanes.free(done, kept, unstarted)
        if self.timeline is not None:
            self._fire_awaited(self.timeline)

    def succeeded(self, count: int) -> None:
        if self._triage.skipping is not None:
            self._triage.skipping.succeeded(count)

    def fail(self, job: Job, outcome: Failure | Interruption | TimerFirst, thread: int, now: float) -> Waits | None:
        """For a job that was kept. None if there is nothing to wait for."""
        self.running -= 1
        if isinstance(outcome, TimerFirst):
            assert self.timeline is not None
            self.timeline.wait(job, outcome.due)
            self._fire_awaited(self.timeline)
            return None
        if isinstance(outcome, Interruption):
            if outcome is Interruption.FENCED:
                self._enter(State.FENCED)
            return Waits(job, now + _POSTPONED_S) if outcome is Interruption.POSTPONED else None
        if job.records == 1:
            return self._wait(self._triage.failed(job, outcome, thread, now))
        due, rules = self._triage.batch_failed(job, outcome, now), self._branches[job.route].handler.rules
        if due is not None and not rules.is_out_of_attempts(job.attempt - rules.free_retries):
            return Waits(job.again(), due)
        left, right = job.halves()
        self._sorter.lanes.put_next(right)
        if due is None:
            self.make_ready(left)
        return None if due is None else Waits(left, due)

    def write_off(self, run: Run, suspects: Mapping[int, History], now: float) -> None:
        """For a loan whose borrower has died. The ledger shows how far that came. `suspects` is by offset."""
        jobs, done = run.jobs, len(list(takewhile(self._ledger.cells.is_finished, run.jobs)))
        rest = [
            each
            for job in jobs[done:]
            for each in (self._triage.blame(job, suspects[job.offset]) if job.offset in suspects else [job])
        ]
        self.running += done + len(rest) - len(jobs)
        self.settle(run, jobs[:done], None, rest, now)
        if suspects:  # A commit has to name them, before one can end this process too.
            self.confirm(None)

    def make_ready(self, job: Job) -> None:
        """For one that has waited. What needs no permit goes first, or it would wait behind all that do."""
        if self.state is not CLOSED:
            is_urgent = job.history is not None and (job.history.is_given_up or job.history.has_permit)
            self._branches[job.route].make_ready([job], is_urgent=is_urgent)

    def review(self, branch: Branch, now: float) -> bool:
        """Returns whether any of its held jobs has gone on."""
        before = len(branch.held)
        while self.state is ACTIVE and branch.held and (job := self._triage.review(branch.held[0][2], now)):
            branch.release_first_held()
            self.make_ready(job)
        return len(branch.held) < before

    # From the sink.

    def acknowledged(self, job: Job, effects: Effects, now: float) -> None:
        """For a job that was given up. The broker has its dead letter, or none is wanted, or it is among `effects`."""
        self.running -= 1
        if self._triage.skipping is not None:
            self._triage.skipping.wrote(job.offset, now)
        if effects:
            job.succeeded(effects)
        if self.timeline is not None:
            self.timeline.handled([job])
        if not self._keep_in_outbox([job], now):
            self._finish([job])
        self._sorter.lanes.free([job], None, [])
        if self.timeline is not None:
            self._fire_awaited(self.timeline)

    def letter_failed(self, job: Job, history: History, now: float) -> Waits:
        self.running -= 1
        return Waits(job, now + backoff(history.letter_failed(), 0.25, 10))

    def delivered(self, written: Sequence[Returned]) -> None:
        """The broker has all their outputs."""
        records, size = self._outbox.records, self._outbox.bytes
        for entry in self._outbox.take_delivered(written):
            self._finish(entry.jobs)
            self._delivered_time = entry.time
            if entry.is_dead_letter and (history := entry.jobs[0].history) and history.failure:
                self._tell(LetterCommitted(self.origin, entry.jobs[0], history.failure))
        self._count_outbox(records, size)

    # Its own.

    def _count_in(self, jobs: list[Job]) -> None:
        count, size = len(jobs), bytes_of(jobs)
        self.records, self._bytes = self.records + count, self._bytes + size
        self.totals.add(count, size)

    def _firing(self, timeline: Timeline, timers: list[Job]) -> list[Job]:
        assert timeline.timers is not None
        timeline.began(timers)
        self._count_in(timers)
        self.totals.note_change(self.token)
        return [self._sorter.as_timer(job, timeline.timers.route) for job in timers]

    def _fire_awaited(self, timeline: Timeline) -> None:
        """Each takes over the lane of the record that has waited for it."""
        for job, due in timeline.take_waiting() if self.state is not CLOSED else ():
            assert timeline.timers is not None
            (timer,) = self._firing(timeline, [timeline.timers.job_for(job.message.key(), due)])
            self._sorter.lanes.put_next(job)
            self._branches[timer.route].make_ready([timer], is_urgent=True)

    def _wait(self, job: Job) -> Waits:
        history = job.history
        assert history is not None
        if history.is_given_up:
            self.running += 1
            self._triage.give_up(job, history, self._sorter.next_in_lane(job))
        elif self.state is CLOSED:
            self._triage.let_go(job)
        elif history.failure is not None:
            self._branches[job.route].hold(job, history.not_before)
        return Waits(job, history.not_before if history.failure is None else None)

    def _keep_in_outbox(self, jobs: list[Job], now: float) -> bool:
        records, size = self._outbox.records, self._outbox.bytes
        is_kept = self._outbox.keeps(jobs, now, self.time)
        self._count_outbox(records, size)
        return is_kept

    def _count_outbox(self, records_before: int, bytes_before: int) -> None:
        if self.state is not CLOSED:
            self.totals.add(0, self._outbox.bytes - bytes_before, self._outbox.records - records_before)

    def _finish(self, jobs: list[Job]) -> None:
        first, count, size = jobs[0], len(jobs), bytes_of(jobs)
        if self.timeline is not None and is_timer(first.offset):
            self.timeline.ended(jobs)
        elif first.batch is None:
            self._ledger.finish(jobs)
        else:
            count = len(first.batch)
            self._ledger.advance(first.last_offset + 1)
        if first.history is not None:
            self._triage.finished(first)
        self.records -= count
        self._bytes -= size
        if self.state is not CLOSED:
            self.totals.add(-count, -size, 0, count)

    def _end_of_gap(self) -> int:
        """Offsets between the last record and the position need no handler. 0 if some record may lie there."""
        is_gap = not self.backlog and (self._sorter.batch_wait is None or not self.records)
        return self.position if is_gap and self._is_confirmed() and not self.is_ending else 0

    def _pass_gap(self) -> None:
        """Before all that may end a gap. A commit may have passed it, and the next must not go back."""
        self._ledger.advance(self._end_of_gap())

    def _cap(self) -> Cap | None:
        is_held_up = len(self._triage.failing) > (LOOK_AHEAD if self.is_busy else 0)
        if not is_held_up or self._sorter.is_one_lane or self.state is not ACTIVE:
            return None
        if self.backlog:
            return None if self._ledger.has_room(self._sorter.backlog[0].offset) else Cap.COMMIT
        return Cap.BUFFER if self.is_full else None

    def _is_confirmed(self) -> bool:
        return self.committed is not None and self.committed.epoch == self.epoch

    def _is_idle(self) -> bool:
        """Whether the last commit says all."""
        if self.committed is None or self.records or self._triage.histories or not self._is_confirmed():
            return False
        return self.committed.progress == Progress(self.position)

    def _reconsider(self) -> None:
        self.totals.note_change(self.token, has_changed=not self._is_idle())
        if self.state is not State.PAUSED:
            self.pause(False)

    def _enter(self, state: State) -> None:
        if state is CLOSED or not self.is_ending:
            self._pass_gap()
            confirming = (state is State.CONFIRMING) - (self.state is State.CONFIRMING)
            self.totals.count_states(confirming, halted=state in (State.FENCED, State.REFUSED))
            self.state = state
