"""The core, against a model that scans a plain list. Executors move one step at a time, in any order."""

from dataclasses import dataclass

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from kafkasup.worker.core.failure import Failure
from kafkasup.worker.core.partition import State
from kafkasup.worker.core.runs import RUN_LIMIT_S, Result
from tests.support.bare_core import RECORD_BYTES, BareCore

WHICH, PICK = st.integers(0, 2), st.integers(0, 99)


@dataclass
class Thread:
    run: object
    job: object = None
    """The one that is in the handler."""


class AgainstTheModel(RuleBasedStateMachine):
    @initialize(order=st.sampled_from(["key", "key", "partition", "none"]), handlers=st.sampled_from([1, 1, 2, 3]))
    def begin(self, order, handlers):
        self.bare = BareCore(order, handlers=handlers, may_give_up=False, looks_for_outages=False)
        self.core, self.order = self.bare.core, order
        self.partitions = [self.bare.open() for _ in range(3)]
        self.unfinished = {each: {} for each in self.partitions}
        """The lane of each offset."""
        self.threads, self.wide_runs = [], []
        self.not_before, self.markers, self.offered = {}, set(), {}

    @rule(which=WHICH, keys=st.lists(st.sampled_from([None, b"", b"a", b"b", b"c"]), min_size=1, max_size=9))
    def fetch(self, which, keys):
        partition = self.partitions[which]
        for offset, key in zip(self.bare.fetch(partition, keys), keys, strict=True):
            self.unfinished[partition][offset] = {"key": key, "partition": "all", "none": None}[self.order]

    @rule(which=WHICH)
    def pass_a_transaction_marker(self, which):
        partition = self.partitions[which]
        self.markers.add((partition, partition.position))
        self.core.admit(partition, None, partition.position + 1, self.bare.now, is_full=False)

    @rule(which=WHICH, how=st.sampled_from(["freeze", "new epoch"]))
    def confirm_again(self, which, how):
        partition = self.partitions[which]
        if how == "freeze":
            self.core.confirm(partition, None)
        else:
            self.core.set_epoch(partition, (partition.epoch or 0) + 1)
        self.no_commit_goes_back()
        self.bare.commit(partition)

    @rule(length=st.sampled_from([1, 1, 2, 3, 6]), width=st.sampled_from([1, 4]))
    def take(self, length, width):
        self.bare.queue.width = width
        for handler in self.core.handlers:
            handler.run_length = length
        if (run := self.bare.take()) is not None:
            assert self._of(run).state is State.ACTIVE
            self.wide_runs.append(run) if run.is_wide else self.threads.append(Thread(run))
        elif not (self.threads or self._offered()):
            assert not [each for each in self.partitions if each.state is State.ACTIVE and self._may_start(each)]

    @precondition(lambda self: self._offered())
    @rule(pick=PICK)
    def start_a_task(self, pick):
        wide = (offered := self._offered())[pick % len(offered)]
        own = wide.part(job := wide.pop(), wide.since)
        assert self._of(wide).state is State.ACTIVE
        assert job.offset in self._may_start(self._of(wide))
        self.threads.append(Thread(own, job))

    @precondition(lambda self: self.threads)
    @rule(pick=PICK, outcome=st.sampled_from(["goes on", "goes on", "goes on", "stops", "fails"]))
    def step(self, pick, outcome):
        thread = self.threads[pick % len(self.threads)]
        run, job, now = thread.run, thread.job, self.bare.now
        if job is not None and outcome == "fails":
            self.threads.remove(thread)
            self.not_before[self._of(run), job.offset] = now + 0.8
            self.core.settle(run, Result(Failure("ValueError", "")), now)
            return
        if job is not None:
            run.succeeded(job, None)
            thread.job = None
            del self.unfinished[self._of(run)][job.offset]
        if (job is None or outcome == "goes on") and (job := run.pop()) is not None:
            assert run.route == self.bare.choose(job.message)
            assert job.offset in self._may_start(self._of(run))
            thread.job = job
        else:
            self.threads.remove(thread)
            self.core.settle(run, Result(), now)

    @rule(seconds=st.sampled_from([2 * RUN_LIMIT_S, 1.01]))
    def wait(self, seconds):
        self.bare.now += seconds
        self.core.tick(self.bare.queue, self.bare.now)
        assert all(len(thread.run.jobs) <= 1 for thread in self.threads)
        assert not self._offered()

    @rule(which=WHICH)
    def revoke_and_assign_again(self, which):
        self.core.close([self.partitions[which]])
        self.partitions[which] = self.bare.open()
        self.unfinished[self.partitions[which]] = {}

    @rule(which=WHICH)
    def pause_or_resume(self, which):
        self.core.pause(self.partitions[which], self.partitions[which].state is State.ACTIVE)

    @invariant()
    def no_journal_and_no_commit_skips_a_record_or_forgets_one(self):
        for partition, lanes in self.unfinished.items():
            records = [at for at in range(partition.position) if (partition, at) not in self.markers]
            for progress in (self.bare.progress(partition), self.bare.journalled(partition)):
                assert [at for at in records if not progress.is_finished(at)] == list(lanes)

    @invariant()
    def no_commit_goes_back(self):
        """Retention may have passed what it would go back to, and `auto.offset.reset` would then skip records."""
        for partition in self.unfinished:
            point = self.bare.progress(partition).commit_point
            assert point >= self.offered.get(partition, 0)
            self.offered[partition] = point

    @invariant()
    def the_totals_add_up(self):
        for partition in self.unfinished:
            out = [thread.run for thread in self.threads for _ in thread.run.jobs]
            out += [run for run in self.wide_runs for _ in run.jobs]
            assert partition.running == sum(self._of(run) is partition for run in out)
        if not self.threads:
            records = sum(len(self.unfinished[each]) for each in self.partitions)
            assert (self.bare.totals.records, self.bare.totals.bytes) == (records, RECORD_BYTES * records)

    def _of(self, run):
        return next(each for each in self.unfinished if each.origin == run.origin)

    def _offered(self):
        return [run for run in self.wide_runs if run.jobs]

    def _may_start(self, partition):
        lanes = self.unfinished[partition]
        running = [thread.job.offset for thread in self.threads if thread.job and self._of(thread.run) is partition]
        return [
            offset
            for offset, lane in lanes.items()
            if offset not in running
            and self.bare.now >= self.not_before.get((partition, offset), 0)
            and (lane is None or all(other != lane for at, other in lanes.items() if at < offset))
        ]


TestAgainstTheModel = AgainstTheModel.TestCase
