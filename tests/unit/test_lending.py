"""The owner's core and its loans, by example."""

import pytest

from kafkasup.worker.core.events import GivenUp
from kafkasup.worker.core.failure import Failure
from kafkasup.worker.core.handler_state import Outage
from kafkasup.worker.core.history import History
from kafkasup.worker.core.lending import Account, Lent, Recalled
from kafkasup.worker.core.runs import Result
from kafkasup.worker.core.suspects import Suspect
from kafkasup.worker.share.borrow_window import BorrowWindow
from tests.support.bare_core import BareCore, offsets_of


def lend(bare, length):
    """Returns the loan, if one is made."""
    before, account = len(bare.events), Account(None)
    bare.handler.is_worth_lending = True
    account.wish(1, length)
    bare.core.lending.offer(bare.queue, [account], bare.now)
    bare.core.lending.offer(bare.queue, [], bare.now)
    return next((each for each in bare.events[before:] if isinstance(each, Lent)), None)


def take_back(bare, loan, started, failure=None):
    run = bare.core.lending.take_back(loan.account, loan.number, {})
    bare.core.settle(run, Result(failure, calls=started - bool(failure)), bare.now, started)


def test_a_loan_is_a_stretch_of_few_keys_and_holds_their_lanes():
    bare = BareCore()
    bare.fetch(partition := bare.open(), [b"a", b"b"] * 10)
    loan = lend(bare, 4)
    assert offsets_of(loan.run) == [0, 2, 4, 6]
    assert (offsets_of(bare.take()), bare.take()) == ([1], None)
    bare.core.pause(partition, True)
    assert bare.events[-1] == Recalled(loan.account, partition.token, False)
    bare.core.pause(partition, False)
    take_back(bare, loan, 2)
    assert offsets_of(bare.take())[0] == 4


def test_the_only_thing_to_do_is_not_lent():
    bare = BareCore("partition")
    bare.fetch(bare.open(), [b"a", b"b"] * 10)
    assert lend(bare, 4) is None


def test_the_ledger_tells_how_far_a_dead_borrower_came():
    bare = BareCore()
    bare.fetch(partition := bare.open(), [b"a", b"b"] * 10)
    loan = lend(bare, 4)
    loan.run.cells.finish(loan.jobs[0])
    suspect = Suspect(2, 1, 0, 1, 9)
    bare.core.write_off(loan.account, loan.number, {2: History(suspect, Failure("Died", ""))}, bare.now)
    commit = bare.core.checkpoint(partition).commit
    assert (commit.progress.commit_point, commit.suspects, partition.running) == (1, (suspect,), 0)
    assert bare.take() is None
    bare.commit(partition)
    assert offsets_of(bare.take()) == [2]


def test_a_failure_in_a_borrower_is_never_the_last_attempt():
    bare = BareCore(attempts=1)
    bare.fetch(bare.open(), [b"%d" % n for n in range(20)])
    take_back(bare, lend(bare, 1), 1, Failure("ValueError", ""))
    bare.now += 2
    offsets = [offset for run in iter(bare.take, None) for offset in bare.run_whole(run)]
    assert sorted(offsets) == list(range(20))


def test_the_successes_of_borrowers_do_not_hide_that_the_owner_is_broken():
    bare = BareCore()
    bare.fetch(bare.open(), [b"%d" % n for n in range(5000)])
    for _ in range(1200):
        if (loan := lend(bare, 2)) is not None:
            take_back(bare, loan, len(loan.jobs))
        if (run := bare.take()) is not None:
            bare.fail_first(run, Failure("ValueError", ""))
        for thread in bare.core.take_worn():
            bare.core.thread_changed(thread, is_renewed=True)
        bare.now += 0.01
    kinds = set(map(type, bare.events))
    assert (Lent in kinds, Outage in kinds, GivenUp in kinds) == (True, True, False)
    assert bare.core.failing_s > 9


@pytest.mark.parametrize(("cpu", "has_own_work", "size"), [(0.5, True, 6), (1, False, 2), (1, True, 0)])
def test_a_pool_borrows_more_until_its_cpu_is_used_and_less_if_its_own_work_needs_that(cpu, has_own_work, size):
    window = BorrowWindow(seats=4)
    window.look(0, cpu=0, has_own_work=False, own_work_waits=False)
    for now in range(1, 5):
        for _ in range(held := window.window):
            window.got()
        for _ in range(held):
            window.gave_back(10, 0.1, now, has_failed=False, was_started=True)
        window.look(now, cpu=cpu, has_own_work=has_own_work, own_work_waits=False)
    assert window.window == size
