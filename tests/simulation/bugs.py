"""Plausible mistakes, each a wrapper around a named function. `make planted` shows which the simulation catches."""

from collections import defaultdict
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from types import SimpleNamespace
from unittest.mock import patch

from msgspec.structs import replace

from kafkasup.shared.api.store import Fenced
from kafkasup.supervisor.policy.loans import OpenLoans
from kafkasup.worker.assignments import Assignments
from kafkasup.worker.core.failure import Interruption
from kafkasup.worker.core.lanes import Lanes
from kafkasup.worker.core.ledger import Cells, Ledger
from kafkasup.worker.core.outbox import Outbox
from kafkasup.worker.core.partition import Partition, State
from kafkasup.worker.core.runs import Run
from kafkasup.worker.core.scheduler import Scheduler
from kafkasup.worker.core.skip_failing import SkipFailing
from kafkasup.worker.kafka.writer import AGAIN, Writer
from kafkasup.worker.run import pipeline
from kafkasup.worker.run.async_caller import AsyncCaller
from kafkasup.worker.share import lender
from kafkasup.worker.shutdown import Shutdown
from kafkasup.worker.sink.channels import PlainChannel
from kafkasup.worker.sink.commits import Commits
from kafkasup.worker.sink.giving_up import GivingUp
from kafkasup.worker.sink.transactions import Transactions
from kafkasup.worker.source import claims, journals
from kafkasup.worker.source.claim import Claim

BUGS = defaultdict(list)
"""By name: its wrappers, each with the owner and the name of what it wraps."""


def bug(name, owner, attribute):
    """The function gets the right one, and then that one's arguments."""

    def note(wrapper):
        BUGS[name].append((owner, attribute, wrapper))
        return wrapper

    return note


@contextmanager
def planted(name):
    with ExitStack() as stack:
        for owner, attribute, wrapper in BUGS[name]:
            stack.enter_context(patch.object(owner, attribute, _wrapped(getattr(owner, attribute), wrapper)))
        yield


def _wrapped(right, wrapper):
    if isinstance(right, property):
        return property(_wrapped(right.fget, wrapper))
    return lambda *arguments, **options: wrapper(right, *arguments, **options)


LOST_IN_TWO_STEPS = "a lost partition's outputs are dropped in one lock section, and it is closed in the next"
SWALLOWED = "a thread swallows an error of kafkasup's own"


@bug(LOST_IN_TWO_STEPS, Assignments, "close")
def _(close, self, partitions, *, abandons=False):
    if abandons:
        with self.core as core:
            for partition in partitions:
                before = partition._outbox.records, partition._outbox.bytes
                partition._outbox.drop()
                partition._count_outbox(*before)
                core._follow_outbox(partition)
    close(self, partitions, abandons=abandons)


@bug(LOST_IN_TWO_STEPS, Outbox, "holds_lanes_back")
def _(right, self):
    """The second guard: a run that starts in between does not know of what was dropped."""
    return bool(self.entries)


@bug(LOST_IN_TWO_STEPS, Outbox, "keeps")
def _(keeps, self, *arguments):
    """Runs that had started before are still treated rightly, so only the gap does harm."""
    return self._has_dropped or keeps(self, *arguments)


@bug(SWALLOWED, Shutdown, "on_error")
def _(on_error, self, **options):
    return nullcontext()


@bug("the journal's frontier is written before its cells", Ledger, "admit")
def _(admit, self, waiting, most):
    if waiting and self.has_room(waiting[0].offset):
        self.advance(waiting[0].offset + 1)
    return admit(self, waiting, most)


@bug("a retry that is due does not give its partition a turn", Scheduler, "tick")
def _(tick, self, queue, now):
    for partition, job in queue.due(now):
        partition.make_ready(job)
    return tick(self, queue, now)


@bug("a drain that misses its deadline hands its partitions over all the same", Shutdown, "park")
@bug("the last commit does not wait for the one in flight", PlainChannel, "wait_for")
@bug("a claim does not look for a cut", claims, "epoch_to_check")
@bug("a dead owner's slot is filled while its loans still run", OpenLoans, "owner_died")
@bug("a claim passes over a seek", Claim, "follow_instruction")
@bug("a seek leaves the store's offset where it was", Claim, "move_store")
def _(right, *arguments):
    return None


@bug("a thawed worker goes on without a commit", Commits, "keep_trust")
def _(keep_trust, self, now):
    self.totals.trust(now)
    keep_trust(self, now)


@bug("a refused dead letter counts as written", GivingUp, "_on_failure")
def _(on_failure, self, given_up, letter, why):
    self._finish(given_up)


@bug("a record that has failed lets go of its lane", Lanes, "free")
def _(free, self, done, kept, unstarted):
    free(self, done if kept is None else [*done, kept], None, unstarted)


@bug("a record is charged for its first death", journals, "after_death")
def _(after_death, suspects, death):
    return after_death(suspects, replace(death, crowd=0) if death.crowd == 1 else death)


@bug("records start before the broker has their journal's token", Partition, "_enter")
def _(enter, self, state):
    enter(self, State.ACTIVE if state is State.CONFIRMING else state)


@bug("a record that sent nothing is journalled ahead of its lane's outputs", Partition, "start")
def _(start, self, *arguments):
    (run := start(self, *arguments)).is_behind_effects = False
    return run


@bug("an async record that sent nothing finishes ahead of its lane's outputs", Run, "succeeded")
def _(succeeded, self, *arguments):
    self.is_behind_effects &= not self.is_wide
    return succeeded(self, *arguments)


@bug("a failed write counts as delivered", Writer, "advance")
def _(write, self, *arguments):
    write(self, *arguments)
    return []


@bug("an aborted transaction counts as delivered", Transactions, "_run")
def _(run, self, transaction):
    if (error := run(self, transaction)) is not None and error is not AGAIN:
        self.outcomes.delivered(transaction.collected)
    return error


@bug("a transaction takes outputs that came after its checkpoint", Transactions, "_run")
def _(run, self, transaction):
    transaction.collected = {each: tuple(each._outbox.entries) for each in transaction.collected}
    return run(self, transaction)


@bug("records finish behind one whose output was refused", Outbox, "drop")
def _(drop, self, *arguments):
    drop(self, *arguments)
    self._is_sealed = False


@bug("what a dead borrower had finished runs again", Cells, "is_finished")
def _(is_finished, self, job):
    return False


@bug("a borrower journals a record ahead of its lane's outputs", lender, "_loan_of")
def _(loan_of, lent):
    return loan_of(lent)._replace(is_behind_effects=False)


@bug("an async call that was cancelled for a hand-over counts as a success", AsyncCaller, "_failed")
def _(failed, self, *arguments):
    return None if (outcome := failed(self, *arguments)) is Interruption.CANCELLED else outcome


@bug("skip --all-failing takes an outage that the operator was not shown", SkipFailing, "take")
def _(take, self, offset, *, is_transient, error):
    return take(self, offset, is_transient=False, error=error)


@bug("a handler runs for records that its store has already", pipeline, "in_transaction")
def _(in_transaction, call, store, *arguments, **options):
    def mark(connection, assignment, records):
        store.mark(connection, assignment, records)
        return records

    return in_transaction(call, SimpleNamespace(transaction=store.transaction, mark=mark), *arguments, **options)


@bug("a record that its store has fenced counts as done", pipeline, "in_transaction")
def _(in_transaction, *arguments, **options):
    call = in_transaction(*arguments, **options)

    def call_unless_fenced(given):
        with suppress(Fenced):
            call(given)

    return call_unless_fenced
