"""Each bug that the simulation has found, as a short script in a world with no other fault."""

from random import Random

import pytest

from kafkasup import Retry
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import EXIT_CRASHED
from tests.simulation.bugs import LOST_IN_TWO_STEPS, SWALLOWED, planted
from tests.simulation.instructions import Operator
from tests.simulation.kafka.link import Trouble
from tests.simulation.scenario import Scenario, Topic
from tests.simulation.service import FLAKY, GOOD
from tests.simulation.world import World

WHICH = "a", 0


class Plain(Scenario):
    def draw_settings(self):
        client = {"session.timeout.ms": "3000", "heartbeat.interval.ms": "10"}
        client["partition.assignment.strategy"] = self.assignor
        return Settings(group=self.group, procs=1, threads=1, client=client, **self.shared)


class Script:
    def __init__(self, hosts=1, partitions=1, assignor="cooperative-sticky", batch_size=None, sends=(), **settings):
        scenario = Plain(
            hosts=hosts,
            schemes=(2,),
            topics=[
                Topic(
                    "a",
                    partitions,
                    "partition" if batch_size else "key",
                    batch_size,
                    concurrency=None,
                    keys=1,
                    call_s=0.001,
                )
            ],
            shared={"attempts": 3, "on_failure": "dead-letter", "buffer_records": 1000} | settings,
            assignor=assignor,
            session_s=3,
            storm_s=0,
            bursts_per_s=0,
            largest_burst=0,
            latency_s=0.001,
            import_s=0.01,
            slack_s=0,
            steps_between_preemptions=10**9,
            random=Random(0),
            sends=sends,
        )
        self.world = World(0, scenario=scenario)
        self.hosts, self.history, self.broker = self.world.hosts, self.world.history, self.world.broker
        self.wait = self.world.scheduler.wait

    def produce(self, *values, which=WHICH):
        for value in values:
            self.broker.logs[which].append(b"key", value)

    def outputs(self):
        return [each for entries in self.broker.coordinator.topics.values() for each in entries]

    def until(self, condition):
        for _ in range(20_000):
            if condition():
                return
            self.wait(0.001)
        raise TimeoutError

    def play(self, steps):
        outcome = self.world.run(steps)
        assert not outcome.broken, outcome.explain()


def test_a_commit_that_is_sent_again_does_not_overtake_the_last_one_of_a_revoke():
    script = Script(partitions=2, assignor="range", commit_interval=0.02)
    troubles = [Trouble(is_answer_lost=True)]

    def steps():
        script.wait(1)
        script.hosts[0].fleet.scale(None, 2, "a test")
        script.wait(1)
        # The group's next generation, which would void the old request, has to wait for this one.
        (other,) = set(script.hosts[0].children) - {script.history.tenures[WHICH][-1].process}
        other.freeze(2)
        script.broker.mishaps.commit_fault = lambda: troubles and troubles.pop()
        script.produce(GOOD)
        script.until(lambda: script.broker.last_commit(WHICH).progress.frontier == 1)
        script.produce(GOOD)
        script.until(lambda: len(script.history.done) == 2)
        script.broker.group.rebalance()
        script.wait(3)

    script.play(steps)
    assert not troubles


@pytest.mark.parametrize("section", range(1, 6))
def test_a_partition_is_lost_in_one_step_wherever_its_consumer_stalls(section):
    """The first batch's output is never written, and the later batches, which send nothing, are held behind it."""
    script = Script(batch_size=2, sends=(1, *[0] * 999))
    script.world.scenario.topics[0].call_s = 0.2
    script.history.on_loss = lambda process: process.stall_at_lock(section, 0.5)

    def steps():
        script.wait(1)
        script.produce(*[GOOD] * 200)
        script.until(lambda: script.history.calls)
        network = script.history.calls[0].process.network
        network.cuts += 1
        script.until(lambda: script.history.tenures[WHICH][0].ended < script.world.scheduler.now)
        network.cuts -= 1

    script.play(steps)
    assert script.history.tenures[WHICH][0].is_lost


@pytest.mark.parametrize("is_made", [False, True])
def test_an_error_while_a_run_is_settled_ends_the_worker_and_its_key_goes_on(is_made):
    script = Script()

    def steps():
        script.wait(1)
        script.hosts[0].children[0].break_core("settle", is_made=is_made)
        script.produce(GOOD, GOOD, GOOD)

    script.play(steps)
    assert script.history.tenures[WHICH][0].process.code == EXIT_CRASHED


def test_those_two_scripts_fail_with_their_bugs_planted():
    with planted(LOST_IN_TWO_STEPS), pytest.raises(AssertionError, match="ahead of its outputs"):
        test_a_partition_is_lost_in_one_step_wherever_its_consumer_stalls(2)
    with planted(SWALLOWED), pytest.raises(AssertionError, match="work left undone"):
        test_an_error_while_a_run_is_settled_ends_the_worker_and_its_key_goes_on(is_made=False)


@pytest.mark.parametrize("why", ["a stop", "a rebalance"])
def test_a_worker_that_is_frozen_in_a_drain_writes_nothing_behind_the_next_owner(why):
    script = Script(hosts=2, assignor="range", sends=(1,), drain_timeout=60)
    script.world.scenario.topics[0].call_s = 1

    def steps():
        script.wait(1)
        script.produce(GOOD, GOOD)
        script.until(lambda: script.history.calls)
        frozen = script.history.calls[0].process
        frozen.host.stop(60) if why == "a stop" else script.broker.group.rebalance()
        script.until(lambda: all(each.is_ending for each in frozen.parts.core._core.partitions))
        assert script.history.calls[0].end is None
        frozen.freeze(15)
        script.wait(20)

    script.play(steps)
    written = [script.history.sent[each.value][1].offset() for each in script.outputs()]
    assert written == [0, 1]


def test_skipping_all_that_fails_does_not_cut_short_the_wait_that_a_batch_has_asked_for():
    script = Script(batch_size=2)

    def steps():
        script.wait(1)
        script.produce(GOOD, FLAKY)
        script.until(lambda: script.history.calls and script.history.calls[0].error is Retry)
        Operator(script.world).skip_all_failing(script.broker.logs[WHICH])

    script.play(steps)
    assert script.history.told[0].is_taken_up
