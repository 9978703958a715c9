"""Judges one seed with the promises' checkers. A record's serial stands for its offset, which a cut log uses again."""

from collections import Counter, defaultdict
from itertools import filterfalse

from kafkasup import Retry
from tests.chaos.verdict import Verdict
from tests.simulation.allowances import cause_of_rewind, is_stale, was_running
from tests.simulation.instructions import judge_instructions, may_be_set_aside
from tests.simulation.outputs import judge_outputs, record_of
from tests.simulation.service import ASKED_WAIT_S, REFUSED, BadRecord
from tests.simulation.store import applied_twice
from tests.support import promises

_INSTANT_S = 1e-9


def judge(world):
    history, logs, scenario = world.history, world.broker.logs, world.scenario
    gone = {record_of(message): at for message, at in history.gone_at.items()}
    log = [record_of(each) for log in logs.values() for each in log.records(log.first)]
    dead = {record_of(message): at for message, at in history.given_up_at.items()}
    commits = [(at, *which, serial) for which, own in history.commits.items() for at, serial, _ in own]
    runs, ordered, origins = [], defaultdict(list), {}
    passed = [*gone.items(), *dead.items(), *((record_of(each), at) for each, at in history.enclosed_at.items())]
    for call in history.calls:
        own = _runs_of(call)
        runs += own
        if is_stale(call):
            passed += [(run.record, run.end) for run in own if run.outcome == "end"]
        else:
            ordered[own[0].topic] += own
            origins.update({id(run): (call, message) for run, message in zip(own, call.messages, strict=False)})
    out_of_the_way = _earliest(passed)

    def is_rewind(before, after):
        (earlier, _), (later, message) = origins[id(before)], origins[id(after)]
        is_same_batch = was_running(earlier) and message in earlier.messages
        return is_same_batch or cause_of_rewind(history, earlier, later, message)

    excused, unexcused = _repeats(history)
    broken = {
        "lost": promises.lost([*log, *gone], runs, commits, _earliest([*gone.items(), *dead.items()])),
        "commits moved back": promises.moved_back(_between_seeks(history, commits)),
        "out of order": [
            pair
            for topic in scenario.topics
            for pair in promises.out_of_order(ordered[topic.name], topic.order, out_of_the_way, is_rewind)
        ],
        "finished ahead of its lane": list(history.overtakers.items()),
        "journalled ahead of its outputs": history.journalled_early,
        "run again with no excuse": unexcused,
        "wedged": promises.wedged(log, runs, dead | gone),
        "given up too soon": _given_up_too_soon(history, scenario.shared["attempts"]),
        "run before its Retry was due": _too_early(history),
        "run past its hand-over": [call for call in history.calls if (call.end or call.start) > call.tenure.ended],
        "run while paused": [call for call in history.calls if call.is_paused],
        "run unconfirmed after a freeze": _unconfirmed(history.calls),
        "over budget": list(promises.over_budget(history.peaks, scenario.shared["buffer_records"]).items()),
        "applied twice in a store": applied_twice(history, scenario.topics),
        "went on after an error of its own": history.outlived_an_error,
    } | judge_instructions(world)
    return Verdict(broken | judge_outputs(world, commits, _earliest([*gone.items(), *dead.items()])), excused)


def _between_seeks(history, commits):
    """Each seek makes a new partition of it."""
    return [
        (at, topic, (number, sum(each.at <= at for each in history.jumps[topic, number])), serial)
        for at, topic, number, serial in commits
    ]


def _earliest(times):
    return dict(sorted(times, reverse=True))


def _runs_of(call):
    """A batch that returned has run its records in turn, up to its end. One that did not stands for its first."""
    outcome = None if call.end is None else "fail" if call.error else "end"
    messages = call.messages if outcome == "end" else call.messages[:1]
    runs, start = [], call.start
    for n, each in enumerate(messages, 1):
        end = (call.end or call.process.died_at) - (len(messages) - n) * _INSTANT_S
        runs.append(promises.Run(*record_of(each), each.key(), 1, call.process.pid, call.seat, start, end, outcome))
        start = end
    return runs


def _repeats(history):
    """Clean hand-over and cheap crash: the excuses that were needed, and the repeats that have none."""
    excused, unexcused, last = Counter(), [], {}
    for call in history.calls:
        if is_stale(call):
            excused["by a worker whose session had run out"] += len(call.messages)
            continue
        for message in call.messages:
            before, last[message] = last.get(message), call
            if before is None or before.error:
                continue
            if was_running(before) and before.process.died_at < call.start:
                excused["was running at a death"] += 1
            elif cause := cause_of_rewind(history, before, call, message):
                excused[f"rewound after {cause}"] += 1
            else:
                unexcused.append((message, before, call))
    return excused, unexcused


def _given_up_too_soon(history, attempts):
    """The records that were set aside with less against them than docs/explanations/failures.md asks for."""
    calls = defaultdict(list)
    for call in history.calls:
        for message in call.messages:
            if call.start < history.given_up_at.get(message, 0):
                calls[message].append(call)

    def has_had_its_chances(message):
        errors = [call.error for call in calls[message] if call.is_charged and len(call.messages) == 1]
        deaths = [call for call in calls[message] if was_running(call)]
        # A first death proves nothing, unless the call had timed out.
        charges = len(deaths) - (bool(deaths) and not any(map(_may_have_timed_out, deaths)))
        return BadRecord in errors or message.value() is REFUSED or len(errors) + charges >= attempts

    return [
        message
        for message in history.given_up_at
        if not (has_had_its_chances(message) or may_be_set_aside(history, message, calls[message]))
    ]


def _too_early(history):
    """On one host, since clocks differ. The partition may have been elsewhere meanwhile, with just a commit to tell.

    A worker that has lost its session cannot hear of the new owner's Retry.
    """
    early, last = [], {}
    for call in filterfalse(is_stale, history.calls):
        before, last[call.messages[0]] = last.get(call.messages[0]), call
        if before is None or before.error is not Retry or was_running(before):
            continue
        if history.was_sent_back(call.messages[0], before.start, call.start):
            continue
        is_told = before.token == call.token or before.tenure.committed_at > before.left_at + 1
        if is_told and before.process.run_dir is call.process.run_dir and call.start < before.end + ASKED_WAIT_S:
            early.append((before, call))
    return early


def _may_have_timed_out(call):
    return call.process.died_at - call.start > call.process.settings.handler_timeout


def _unconfirmed(calls):
    """After a long freeze a thread may start the one call that it had already, and no other before a commit."""
    counts = Counter((each.process, each.seat, each.doubted_since) for each in calls if each.doubted_since)
    return [who for who, count in counts.items() if count > 1]
