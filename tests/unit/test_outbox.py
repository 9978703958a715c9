"""The core, for handlers that send."""

import pytest

from kafkasup.shared.api.outputs import Output
from kafkasup.worker.core.history import History
from kafkasup.worker.core.partition import State
from kafkasup.worker.core.progress import Progress
from kafkasup.worker.core.suspects import Suspect
from tests.support.bare_core import RECORD_BYTES, BareCore, offsets_of


def send(bare, size=100):
    """Runs the next record, which sends one output."""
    bare.run_whole(bare.take(), outputs=[output := Output("out", b"", None, size)])
    return output


def collect(bare):
    return bare.core.collect(bare.now)[0]


def test_a_lane_goes_on_but_nothing_of_it_is_finished_ahead_of_an_unconfirmed_output():
    bare = BareCore()
    partition = bare.open()
    bare.fetch(partition, [b"k"] * 3)
    send(bare)
    first = collect(bare)
    assert bare.run_whole(bare.take()) == [1]
    send(bare)
    assert bare.journalled(partition) == bare.progress(partition) == Progress(0)
    bare.core.delivered(first)
    assert bare.journalled(partition) == bare.progress(partition) == Progress(2)
    bare.core.delivered(collect(bare))
    assert (bare.journalled(partition), bare.totals.records, bare.totals.bytes) == (Progress(3), 0, 0)


def test_a_transaction_has_the_outputs_of_just_those_records_that_its_commit_calls_finished():
    bare = BareCore(is_transactional=True)
    partition = bare.open()
    bare.fetch(partition, [b"a", b"b", b"c"])
    slow, covered = bare.take(), send(bare)
    commit, returned = bare.core.checkpoint(partition)
    assert commit.progress == Progress(2, (0,))
    send(bare)
    collected = {partition: returned}
    assert [each.outputs for each in collected[partition]] == [[covered]]
    assert bare.journalled(partition) == Progress(0)
    bare.core.delivered(collected)
    assert (bare.journalled(partition), offsets_of(slow)) == (Progress(2, (0,)), [0])


def test_a_suspect_stays_one_until_the_transaction_that_finishes_it_is_committed():
    bare, suspect = BareCore(is_transactional=True), Suspect(0, 1, 0, 0, 9)
    partition = bare.open(histories={0: History(suspect)})
    bare.fetch(partition, [b"a"])
    send(bare)
    assert bare.core.checkpoint(partition).commit.suspects == ()
    bare.core.close([partition], abandons=True)
    assert bare.core.checkpoint(partition).commit.suspects == (suspect,)


def test_outputs_count_in_the_budget_and_hold_handlers_back_by_size_and_by_age():
    bare = BareCore(output_bytes=10_000)
    partition = bare.open()
    bare.fetch(partition, [b"k"] * 4)
    send(bare, 10_000)
    assert (bare.take(), bare.totals.bytes > 10_000 + 4 * RECORD_BYTES) == (None, True)
    bare.core.delivered(collect(bare))
    send(bare)
    bare.now += 1.1
    assert bare.take() is None
    bare.core.delivered(collect(bare))
    assert offsets_of(bare.take()) == [2]


def test_a_refusal_keeps_what_returned_before_it_and_drops_all_that_returns_after():
    bare = BareCore()
    partition = bare.open()
    bare.fetch(partition, [b"k"] * 4)
    before, refused, _, late = send(bare), send(bare), send(bare), bare.take()
    bare.core.refuse(partition, {refused})
    bare.run_whole(late)
    assert [each.outputs for each in collect(bare)[partition]] == [[before]]
    bare.core.delivered(collect(bare))
    assert (partition.state, bare.journalled(partition)) == (State.REFUSED, Progress(1))
    assert partition.refused_offsets == [1]


def test_no_batch_is_journalled_past_outputs_that_were_abandoned():
    bare = BareCore("partition", batch_size=1)
    bare.fetch(partition := bare.open(), [b"k"] * 3)
    send(bare)
    bare.core.close([partition], abandons=True)
    assert (bare.take(), bare.journalled(partition)) == (None, Progress(0))


@pytest.mark.parametrize("is_draining", [False, True])
def test_a_process_that_may_have_been_replaced_writes_nothing_until_a_commit_shows_otherwise(is_draining):
    bare = BareCore()
    partition = bare.open()
    bare.fetch(partition, [b"k"])
    send(bare)
    bare.core.close([partition] * is_draining)
    bare.totals.trust(bare.now - 1)
    assert bare.core.collect(bare.now) == ({}, True)
    bare.core.confirm(partition, None)
    bare.totals.trust(bare.now + 1)
    assert bare.core.collect(bare.now) == ({}, True)
    bare.commit(partition)
    assert list(collect(bare)) == [partition]


def test_a_transaction_takes_the_oldest_outputs_that_it_has_room_for():
    bare = BareCore(is_transactional=True)
    partition = bare.open()
    bare.fetch(partition, [b"k"] * 3)
    for _ in range(3):
        send(bare, 10_000)
    assert [bare.core.checkpoint(partition, room).commit.progress.frontier for room in (0, 1, 30_000)] == [0, 1, 2]
    assert len(bare.core.checkpoint(partition, 30_000).returned) == 2


def test_a_batch_that_was_running_at_a_death_still_sends_alone_after_a_refusal():
    bare = BareCore("partition", batch_size=4)
    partition = bare.open(histories={0: History(Suspect(0, 1, 0, 0, 9, span=4)).send_alone()})
    bare.fetch(partition, [b"k"] * 4)
    assert bare.take().jobs[0].history.sends_alone


def test_two_handlers_of_one_partition_are_both_held_while_the_broker_is_behind():
    bare = BareCore(handlers=2)
    bare.fetch(bare.open(), [b"%d" % n for n in range(8)])
    for _ in range(2):
        bare.run_whole(bare.take(), outputs=[Output("out", b"", None, 10)])
    bare.now += 2
    assert bare.take() is None
    bare.core.delivered(bare.core.collect(bare.now)[0])
    assert {bare.take().route for _ in range(2)} == {0, 1}


def test_a_record_that_waits_for_the_broker_or_has_left_a_wide_run_is_not_kept_in_memory():
    bare = BareCore()
    bare.queue.width = 4
    bare.fetch(bare.open(), [b"a", b"b"])
    job = (wide := bare.take()).pop()
    wide.succeeded(job, [Output("out", b"", None, 100)])
    assert (offsets_of(wide), job.message, job.value) == ([1], None, None)
    assert wide.part(job, bare.now).is_behind_effects
    assert not wide.part(wide.pop(), bare.now).is_behind_effects
