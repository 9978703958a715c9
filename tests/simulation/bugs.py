"""Plausible mistakes, each a change to one place in the source. `make planted` shows which the simulation catches."""

from typing import NamedTuple


class Bug(NamedTuple):
    module: str
    right: str
    wrong: str


BUGS = {
    "the journal's frontier is written before its cells": Bug(
        "worker.core.ledger",
        "        for cell, offset in zip(",
        "        words[FRONTIER] = offsets[count - 1] + 1\n        for cell, offset in zip(",
    ),
    "a retry that is due does not give its partition a turn": Bug(
        "worker.core.scheduler",
        "is_urgent=is_urgent)\n        partition.offer()\n",
        "is_urgent=is_urgent)\n",
    ),
    "a drain that misses its deadline hands its partitions over all the same": Bug(
        "worker.hand_over", "if missed := _running(partitions):", "if missed := []:"
    ),
    "the last commit does not wait for the one in flight": Bug(
        "worker.sink.commits", "self._channel.wait_for(self.in_flight, due, until)", "pass"
    ),
    "a thawed worker goes on without a commit": Bug("worker.sink.commits", "self.doubt(partitions())", "pass"),
    "a claim does not look for a cut": Bug(
        "worker.source.claim", "stored.epoch < (epoch or 0) else None", "stored.epoch > (epoch or 0) else None"
    ),
    "a refused dead letter counts as written": Bug(
        "worker.sink.giving_up",
        "        if error is not None:\n",
        "        if error is not None and not given_up.job:\n",
    ),
    "a record that has failed lets go of its lane": Bug(
        "worker.core.lanes", "            holders[kept.lane] = _AWAY\n", "            holders.pop(kept.lane, None)\n"
    ),
    "a record is charged for its first death": Bug(
        "worker.source.journals", "(death.crowd == 1 and before.deaths > 0)", "death.crowd == 1"
    ),
    "records start before the broker has their journal's token": Bug(
        "worker.core.core", "State.ACTIVE if partition.is_confirmed else State.CONFIRMING", "State.ACTIVE"
    ),
    "a record that sent nothing is journalled ahead of its lane's outputs": Bug(
        "worker.core.scheduler", "bool(partition.outbox.entries))", "False)"
    ),
    "a lost partition's outputs are dropped before it is closed": Bug(
        "worker.core.core", "        self.close(partitions)\n", ""
    ),
    "a failed write counts as delivered": Bug("worker.sink.sender", "        if failed:\n", "        if False:\n"),
    "an aborted transaction counts as delivered": Bug(
        "worker.sink.transactions", "        if error is None:\n", "        if error is not AGAIN:\n"
    ),
    "a transaction takes outputs that came after its checkpoint": Bug(
        "worker.core.sending", "islice(each.outbox.entries, each.outbox.covered)", "each.outbox.entries"
    ),
    "records finish behind one whose output was refused": Bug(
        "worker.core.sending", "        outbox.is_sealed = True\n", ""
    ),
    "a dead owner's slot is filled while its loans still run": Bug(
        "supervisor.policy.loans", "if own.share_work and pid:", "if False:"
    ),
    "what a dead borrower had finished runs again": Bug(
        "worker.core.lending", "done < len(jobs) and _is_marked(jobs[done], words)", "False"
    ),
    "a borrower journals a record ahead of its lane's outputs": Bug(
        "worker.share.lender", "is_sending=run.is_sending,", "is_sending=False,"
    ),
}
