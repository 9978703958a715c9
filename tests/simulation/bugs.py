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
        "worker.core.scheduler", "make_ready(job)\n            self.offer(partition)\n", "make_ready(job)\n"
    ),
    "a drain that misses its deadline hands its partitions over all the same": Bug(
        "worker.assignments", "if missed := _running(partitions):", "if missed := []:"
    ),
    "the last commit does not wait for the one in flight": Bug(
        "worker.sink.commits", "self.channel.wait_for(self.in_flight, due, until)", "pass"
    ),
    "a thawed worker goes on without a commit": Bug("worker.sink.commits", "self.doubt(self.partitions())", "pass"),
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
        "worker.core.partition", "ACTIVE if self._is_confirmed() else State.CONFIRMING", "ACTIVE"
    ),
    "a record that sent nothing is journalled ahead of its lane's outputs": Bug(
        "worker.core.partition", "jobs[::-1], words, is_behind,", "jobs[::-1], words, False,"
    ),
    "a failed write counts as delivered": Bug("worker.sink.sender", "        if failed:\n", "        if False:\n"),
    "an aborted transaction counts as delivered": Bug(
        "worker.sink.transactions", "        if error is None:\n", "        if error is not AGAIN:\n"
    ),
    "records finish behind one whose output was refused": Bug(
        "worker.core.outbox", "        self._is_sealed = True\n", ""
    ),
    "a dead owner's slot is filled while its loans still run": Bug(
        "supervisor.policy.loans", "if own.share_work and pid:", "if False:"
    ),
    "what a dead borrower had finished runs again": Bug("worker.core.partition", "            done += 1\n", ""),
    "a borrower journals a record ahead of its lane's outputs": Bug(
        "worker.share.lender", "is_behind_effects=run.is_behind_effects,", "is_behind_effects=False,"
    ),
}
