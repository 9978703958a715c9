"""The core, by example."""

import math

import pytest

from kafkasup.shared.api.outputs import Output
from kafkasup.worker.core.events import GivenUp
from kafkasup.worker.core.failure import Failure, Fault
from kafkasup.worker.core.history import History
from kafkasup.worker.core.partition import State
from kafkasup.worker.core.progress import Progress
from kafkasup.worker.core.runs import RUN_LIMIT_S, Result
from kafkasup.worker.core.suspects import Suspect
from tests.support.bare_core import BareCore, offsets_of

BAD_RECORD = Failure("DecodeError", "", fault=Fault.RECORD)


def test_the_example_of_the_architecture_page():
    bare = BareCore()
    partition = bare.open(7, confirms=False)
    bare.fetch(partition, [b"ann", b"bob", b"ann", b"bob", b"cy"])
    assert bare.take() is None
    bare.commit(partition)
    seven, eight, eleven = bare.take(), bare.take(), bare.take()
    assert (offsets_of(seven), offsets_of(eight), offsets_of(eleven), bare.take()) == ([7], [8], [11], None)
    bare.run_whole(seven)
    bare.run_whole(eleven)
    assert bare.run_whole(bare.take()) == [9]
    bare.fail_first(eight, Failure("ValueError", ""))
    assert (bare.take(), bare.progress(partition)) == (None, Progress(12, (8, 10)))
    bare.now += 1
    assert [bare.run_whole(bare.take()) for _ in range(2)] == [[8], [10]]
    assert bare.progress(partition) == Progress(12)


def test_a_cold_partition_and_a_cold_key_get_their_turn_at_once():
    bare = BareCore()
    bare.fetch(bare.open(), [b"%d" % n for n in range(500)])
    bare.fetch(bare.open(1000), [b"hot"] * 500 + [b"cold"])
    assert [bare.run_whole(bare.take()) for _ in range(4)] == [[0], [1000], [1], [1500]]


@pytest.mark.parametrize(("each_s", "length"), [(1e-5, 200), (26e-6, 76), (1e-4, 20), (0.0008, 2), (0.01, 1)])
def test_a_run_is_as_long_as_the_handler_gets_through_in_two_milliseconds(each_s, length):
    bare = BareCore()
    bare.fetch(bare.open(), [b"%d" % n for n in range(5000)])
    lengths = [len(bare.run_whole(bare.take(), each_s)) for _ in range(12)]
    assert lengths[0] == 1
    assert length * 0.6 <= lengths[-1] <= length


def test_a_run_that_blocks_holds_back_only_the_key_that_it_is_in():
    bare = BareCore()
    bare.handler.run_length = 5
    bare.fetch(partition := bare.open(), [b"a", b"b", b"c", b"b", b"a"])
    blocked = bare.take()
    blocked.succeeded(blocked.pop(), None)
    blocked.pop()
    assert bare.take() is None
    bare.now += 2 * RUN_LIMIT_S
    assert (bare.run_whole(bare.take()), bare.take()) == ([2, 4], None)
    assert bare.progress(partition) == Progress(5, (1, 3))


def test_a_record_that_is_given_up_holds_its_key_until_the_broker_has_its_dead_letter():
    bare = BareCore()
    bare.fetch(partition := bare.open(), [b"a", b"a"])
    bare.fail_first(bare.take(), BAD_RECORD)
    assert bare.take() is None
    bare.now += bare.core.letter_failed(bare.events[-1], bare.now)
    assert bare.take() is None
    assert [event.job.offset for event in bare.events if isinstance(event, GivenUp)] == [0, 0]
    assert (partition.running, bare.progress(partition).commit_point) == (1, 0)
    bare.core.acknowledged(bare.events[-1], bare.now)
    assert (bare.progress(partition).commit_point, bare.run_whole(bare.take())) == (1, [1])


def test_nothing_starts_once_the_consumer_may_have_been_replaced():
    bare = BareCore()
    bare.fetch(bare.open(), [b"a"])
    bare.totals.trust(bare.now - 1)
    assert bare.take() is None
    bare.totals.trust(bare.now + 1)
    assert offsets_of(bare.take()) == [0]


def test_a_new_leader_epoch_stops_a_partition_until_a_commit_has_it():
    bare = BareCore()
    bare.fetch(partition := bare.open(epoch=3), [b"a"])
    bare.core.set_epoch(partition, 4)
    assert (partition.state, bare.totals.confirming, bare.take()) == (State.CONFIRMING, 1, None)
    bare.commit(partition)
    assert (bare.totals.confirming, offsets_of(bare.take())) == (0, [0])


def test_a_suspect_waits_for_what_runs_and_then_runs_alone():
    bare = BareCore()
    bare.fetch(bare.open(), [b"a", b"b"])
    running = bare.take()
    bare.fetch(bare.open(50, histories={50: History(Suspect(50, 1, 0, 2, 9), Failure("Died", ""))}), [b"c"])
    bare.run_whole(bare.take())
    assert bare.take() is None
    bare.run_whole(running)
    suspect = bare.take()
    assert offsets_of(suspect) == [50]
    bare.fetch(bare.open(70), [b"d"])
    assert bare.take() is None
    bare.run_whole(suspect)
    assert offsets_of(bare.take()) == [70]


def test_a_batch_fills_for_its_wait_and_one_that_fails_is_tried_in_halves():
    bare = BareCore(batch_size=10)
    bare.fetch(partition := bare.open(), [b"a"] * 4)
    assert bare.take() is None
    bare.now += 1
    bare.fail_first(bare.take(), BAD_RECORD)
    left = bare.take()
    assert (left.jobs[0].offset, left.jobs[0].records, bare.take()) == (0, 2, None)
    bare.run_whole(left)
    assert (bare.progress(partition), bare.run_whole(bare.take()), bare.totals.bytes) == (Progress(2), [2], 0)


def test_with_one_thread_records_keep_their_offset_order_whatever_their_keys():
    bare = BareCore(is_shared=False)
    bare.fetch(bare.open(), [b"%d" % (n * n % 7) for n in range(300)])
    ran = []
    while run := bare.take():
        ran += bare.run_whole(run, each_s=0.00003)
    assert ran == list(range(300))


def begin_outage(bare):
    """Returns its partition."""
    bare.fetch(partition := bare.open(), [b"%d" % n for n in range(1000)])
    while not bare.handler.breaker.is_slowed:
        bare.now += 0.1
        bare.fail_first(bare.take(), Failure("ConnectionError", "", fault=Fault.SERVICE))
        if len(bare.events) >= 5:
            bare.now += 1
            bare.handler.run_length = 200
    return partition


def test_records_that_wait_out_an_outage_keep_no_round_of_commits_open():
    partition = begin_outage(BareCore())
    assert partition.records > partition.backlog
    assert not partition.is_busy


def test_successes_from_before_a_call_that_hung_do_not_end_an_outage():
    bare = BareCore()
    bare.handler.run_length = 10
    bare.fetch(bare.open(), [b"a"] * 10)
    hung = bare.take()
    hung.recall()
    begin_outage(bare)
    bare.core.settle(hung, Result(Failure("TimeoutError", "", fault=Fault.SERVICE), calls=9), bare.now)
    assert bare.handler.breaker.is_slowed


def test_a_refusal_by_the_hosts_rate_limit_is_not_asked_for_again_for_each_partition():
    asked = []
    bare = BareCore(take_rate=lambda count, now: asked.append(now))
    for _ in range(100):
        bare.fetch(bare.open(), [b"a"])
    assert [bare.core.take(bare.queue, 0, bare.now) for _ in range(5)] == [None] * 5
    assert len(asked) == 1


def test_a_groups_limit_holds_for_a_handler_that_is_quick_enough_for_long_runs():
    bare, ran = BareCore(), []
    bare.fetch(bare.open(), [b"a", b"b"] * 2000)
    while len(ran) < 200:
        ran += bare.run_whole(bare.take(), each_s=1e-6)
    run = bare.take()
    assert len(run.jobs) > 10
    ran += bare.run_whole(run, each_s=1e-6)
    bare.core.limit({"orders": 100}, began := bare.now)
    before = len(ran)
    while bare.now < began + 1:
        bare.now += 0.001
        ran += bare.run_whole(run, each_s=1e-6) if (run := bare.take()) else []
    assert 50 < len(ran) - before <= 101
    for own in ([n for n in ran if n % 2 == rest] for rest in (0, 1)):
        assert own == list(range(own[0], own[-1] + 1, 2))


def test_a_bad_record_is_given_up_as_it_fails_even_in_a_hand_over():
    bare = BareCore()
    bare.fetch(partition := bare.open(), [b"ann"])
    run = bare.take()
    bare.core.close([partition])
    bare.fail_first(run, BAD_RECORD)
    assert partition.running == 1
    bare.core.acknowledged(bare.events[-1], bare.now)
    assert (partition.running, bare.progress(partition)) == (0, Progress(1))


@pytest.mark.parametrize("is_certain", [False, True])
def test_only_a_failure_of_unknown_cause_asks_for_a_new_process(is_certain):
    bare = BareCore(attempts=100)
    bare.fetch(bare.open(), [b"a"])
    for _ in range(3):
        bare.fail_first(bare.take(), Failure("Down", "", fault=Fault.SERVICE, is_certain=is_certain))
        bare.now += 1
    assert bare.core.failing_s == (0 if is_certain else 2)


def test_asking_for_a_checkpoint_changes_nothing():
    def play(asks):
        bare = BareCore(is_transactional=True)
        bare.fetch(partition := bare.open(), [b"a", b"b", b"a", b"c"])
        seen = []
        while run := bare.take():
            for _ in range(asks):
                bare.core.checkpoint(partition, 0)
            if len(seen) == 1:
                bare.fail_first(run, Failure("ValueError", ""))
            else:
                bare.run_whole(run, outputs=[Output("out", b"", None, 10)])
            seen.append((bare.core.checkpoint(partition).commit, bare.journals[partition].words.tolist()))
        return seen

    assert play(asks=0) == play(asks=3) != []


def test_a_batch_that_fills_does_not_take_the_commit_back_over_a_transaction_marker():
    bare = BareCore(batch_size=10)
    bare.core.admit(partition := bare.open(), None, 1, bare.now, is_full=False)
    bare.commit(partition)
    bare.fetch(partition, [b"a"])
    assert (bare.take(), bare.progress(partition)) == (None, Progress(1))


def test_a_batch_that_waits_for_the_next_round_needs_no_timer():
    bare = BareCore(batch_size=10, is_fed_in_rounds=True)
    bare.fetch(bare.open(), [b"a"])
    assert (bare.take(), bare.core.tick(bare.queue, bare.now)) == (None, math.inf)
