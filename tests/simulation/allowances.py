"""The table "What each fault costs" of docs/explanations/promises.md, as questions about single calls.

The model knows who held each partition when, so a fault excuses only the work of the very assignment that it struck.
"""

import itertools
import math


def is_stale(call):
    """Its member's session ran out before it was over. The new owner may have been at work by then."""
    return min(call.left_at, call.process.died_at) > call.tenure.expired_at


def was_running(call):
    """When its process ended."""
    return call.left_at == math.inf and call.process.died_at < math.inf


def cause_of_rewind(history, before, after, message):
    """Why `after` may go back to `message`, though `before` had finished it or was past it. None if it may not.

    It takes a fault that ended the assignment of `before`, then an owner that cannot read its journal, and no commit
    that calls the record finished.
    """
    first, tenures = before.tenure, history.tenures[message.which]
    if history.was_sent_back(message, before.start, after.start):
        return "a seek"
    if cause := _cause_of_resend(history, before, after, message):
        return cause
    since = [each for each in tenures if first.began <= each.began <= after.tenure.began]
    same_host = list(itertools.takewhile(lambda each: each.process.run_dir is first.process.run_dir, since))
    # A later owner on that host has the journal, and commits it if it can.
    if len(same_host) == len(since) or not all(_fault_of(each) or _was_refused(each) for each in same_host[1:]):
        return None
    if _was_committed(history, message, after.tenure.began) or not (fault := _fault_of(first)):
        return None
    return f"{fault}, on another host"


def _cause_of_resend(history, before, after, message):
    """A record that has returned is unfinished until the broker has its outputs, and those before them."""
    if not (history.sent or before.process.settings.exactly_once):
        return None
    # A borrower hands outputs back together with the rest of their loan.
    is_unanswered = before.process is not before.tenure.process and before.answered_at == math.inf
    if is_unanswered and before.process.died_at < after.start and not _was_committed(history, message, after.start):
        return "a borrower's death, with outputs not handed back"
    if before.token == after.token:
        # After a refusal a record waits for its outputs' answer. With none, it runs again 2 s later.
        had_trouble = any(at < after.start for at in history.write_troubles[before.process])
        is_postponed = had_trouble and before.end is not None and after.start >= before.end + 2
        is_finished = _was_committed(history, message, after.start)
        return "an attempt whose outputs had no answer" if is_postponed and not is_finished else None
    if _was_committed(history, message, after.start):
        return None
    if any(before.start - 0.2 < at < after.start for at in history.write_troubles[before.tenure.process]):
        return "a write that failed or was late"
    shutdown = before.tenure.process.parts.shutdown
    if shutdown.parked and before.left_at > shutdown.deadline:
        return "a call that outlasted a drain, with outputs unconfirmed"
    fault = _fault_of(before.tenure)
    return fault and f"{fault}, with outputs unconfirmed"


def _was_committed(history, message, by):
    since = max((each.at for each in history.jumps[message.which] if each.at < by), default=0)
    return any(
        since <= at < by and commit.epoch >= message.leader_epoch() and commit.progress.is_finished(message.offset())
        for at, _, commit in history.commits[message.which]
    )


def _fault_of(tenure):
    """What kept it from making its last commit."""
    if tenure.is_lost or tenure.expired_at < math.inf:
        return "a lost session"
    if tenure.process.has_erred:
        return "an error in kafkasup's own code"
    parts = getattr(tenure.process, "parts", None)  # A retirer has none.
    # A thread parks once it has missed its deadline and has committed what finished.
    if tenure.ended == math.inf and not (parts and tenure.member.thread.handle in parts.shutdown.parked):
        return "a death"
    # The last transaction is waited for no longer than that, and may have had no answer at all.
    is_unanswered = parts and tenure.process.settings.exactly_once and tenure.committed_at < tenure.ended - 0.7
    if parts and (_was_refused(tenure) or is_unanswered) and tenure.ended >= parts.shutdown.deadline:
        return "commits that failed until the deadline of a drain"
    return None


def _was_refused(tenure):
    return tenure.refused_at > tenure.committed_at
