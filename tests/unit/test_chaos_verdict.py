"""The chaos run's verdict fails on a broken history, and excuses only what the promises do.

One partition holds three records of one key. Process 1 on host a handles them by time 4, and one burst lasts from
10 to 40. Process 2 is its replacement, and process 3 is on host b.
"""

from dataclasses import replace

import pytest

from tests.chaos.deck import DECK, KINDS, deal
from tests.chaos.evidence import Burst, Commit, Cut, Entry, Evidence, Fault, Freeze, Owner, Pause, Process
from tests.chaos.verdict import judge
from tests.support.promises import Output, Run

LOG = [Entry(0, n, n) for n in range(3)]
AGAIN, ORDER = "run again with no excuse", "out of order"


def run(offset, start, pid=1, id=None, outcome="end", thread=0, key="k"):
    end = start + 0.5 if outcome else None
    return Run("t", 0, offset, key, 1, pid, thread, start, end, outcome, offset if id is None else id)


def failed_checks(runs, faults=(), commits=((99, 3),), log=LOG, letters=None, owners=(), replaced_at=11):
    processes = [Process(1, 0, "a", 0, 0), Process(2, 0, "a", 0, replaced_at), Process(3, 0, "b", 0, 0)]
    commits = [Commit(at, 0, offset) for at, offset in commits]
    owners = [Owner(pid, 0, at) for at, pid in owners]
    verdict = judge(Evidence("t", log, letters or {}, runs, commits, processes, owners, [Burst(list(faults), 10, 40)]))
    assert verdict.passed == (not any(verdict.broken.values()))
    return {check for check, violations in verdict.broken.items() if violations}


def cases(**named):
    return pytest.mark.parametrize(("history", "failed"), named.values(), ids=named)


CLEAN = [run(0, 1), run(1, 2), run(2, 3)]
POISON = Fault("poison", poison={2: "raise"})


@cases(
    clean=({"runs": CLEAN}, set()),
    a_record_is_left_out=({"runs": CLEAN[:2]}, {"lost", "wedged"}),
    a_commit_is_early=({"runs": CLEAN, "commits": [(3.2, 3)]}, {"lost"}),
    a_commit_goes_back=({"runs": CLEAN, "commits": [(8, 3), (9, 2)]}, {"commits moved back"}),
    two_are_swapped=({"runs": [run(1, 1), run(0, 2), run(2, 3)]}, {ORDER}),
    a_retry=({"runs": [*CLEAN[:2], run(2, 3, outcome="fail"), run(2, 4)]}, set()),
    poison_is_given_up=({"runs": CLEAN[:2], "letters": {LOG[2]: 4}, "faults": [POISON]}, set()),
    a_good_record_is_given_up=({"runs": CLEAN[:2], "letters": {LOG[2]: 4}}, {"wrongly given up"}),
    a_pause_is_kept=({"runs": CLEAN, "faults": [Fault("pause", pause=Pause([0], 11, 20))]}, set()),
    a_pause_is_broken=({"runs": CLEAN, "faults": [Fault("pause", pause=Pause([0], 2.7, 20))]}, {"run while paused"}),
    a_record_from_nowhere=({"runs": [*CLEAN, run(3, 4)]}, {"handled, but never in the log"}),
)
def test_each_checker(history, failed):
    assert failed_checks(**history) == failed


KILL, LEAVE = Fault("kill", killed={1: 10}), Fault("leave", rebalances=True)


def crash(kind):
    """The poison is a fourth record. It strikes on a second thread, and is given up."""
    return {
        "runs": [*CLEAN, run(3, 10, thread=1, outcome=None, key="bad"), run(2, 20, 2)],
        "log": [*LOG, Entry(0, 3, 3)],
        "letters": {Entry(0, 3, 3): 30},
        "faults": [Fault("poison", poison={3: kind})],
    }


@cases(
    its_last_call=({"runs": [*CLEAN, run(2, 20, 2)], "faults": [KILL]}, set()),
    an_earlier_call=({"runs": [*CLEAN, run(1, 20, 2), run(2, 21, 2)], "faults": [KILL]}, {AGAIN, ORDER}),
    after_the_burst=({"runs": [*CLEAN, run(2, 50, 2)], "faults": [KILL]}, {AGAIN}),
    another_was_killed=({"runs": [*CLEAN, run(2, 20, 2)], "faults": [Fault("kill", killed={3: 10})]}, {AGAIN}),
    nobody_was_killed=({"runs": [*CLEAN, run(2, 20, 2)], "faults": [LEAVE]}, {AGAIN}),
    beside_a_segfault=(crash("segfault"), set()),
    beside_a_held_gil=(crash("gil"), set()),
    beside_a_hang=(crash("hang"), {AGAIN}),
)
def test_a_death_excuses_only_what_was_running(history, failed):
    assert failed_checks(**history) == failed


MOVED = {"runs": [*CLEAN, run(1, 20, 3), run(2, 21, 3)], "owners": [(19, 3)], "commits": [(5, 1), (99, 3)]}
STAYED = MOVED | {"runs": [*CLEAN, run(1, 20, 2), run(2, 21, 2)], "owners": [(19, 2)]}
OUTAGE = Fault("outage", broker_down=True)
EVERY_FEW_SECONDS = [*((at, 1) for at in range(5, 20, 3)), (99, 3)]


@cases(
    killed_in_a_rebalance=(MOVED | {"faults": [KILL, LEAVE]}, set()),
    killed_and_replaced_late=(MOVED | {"faults": [KILL], "replaced_at": 17}, set()),
    killed_and_replaced_at_once=(MOVED | {"faults": [KILL]}, {AGAIN, ORDER}),
    killed_with_its_journal_at_hand=(STAYED | {"faults": [KILL, LEAVE]}, {AGAIN, ORDER}),
    past_the_commit=(MOVED | {"faults": [KILL, LEAVE], "commits": [(5, 2), (99, 3)]}, {AGAIN, ORDER}),
    a_clean_rebalance=(MOVED | {"faults": [LEAVE]}, {AGAIN, ORDER}),
    a_long_outage=(MOVED | {"faults": [OUTAGE]}, set()),
    a_short_outage=(MOVED | {"faults": [OUTAGE], "commits": EVERY_FEW_SECONDS}, {AGAIN, ORDER}),
    a_long_outage_and_back_on_its_host=(STAYED | {"faults": [OUTAGE]}, {AGAIN, ORDER}),
)
def test_work_rewinds_only_on_another_host_and_to_the_commit(history, failed):
    assert failed_checks(**history) == failed


def thawed(*runs, next_id=3, **changes):
    return MOVED | {"runs": [*MOVED["runs"], *runs], "faults": [Fault("", freeze=Freeze(1, 10, next_id))]} | changes


@cases(
    it_starts_nothing=(thawed(), set()),
    it_starts_what_it_had=(thawed(run(1, 25), run(2, 26)), set()),
    it_starts_a_later_record=(thawed(run(2, 26), next_id=2), {AGAIN}),
    it_is_the_owner_again=(thawed(run(2, 26), owners=[(19, 3), (25, 1)], commits=[(22, 3)]), {AGAIN}),
    it_goes_on_after_the_burst=(thawed(run(2, 50)), {AGAIN}),
    its_own_host_takes_over=(thawed(**STAYED), {AGAIN, ORDER}),
    its_own_host_repeats_its_last_call=(thawed(**STAYED | {"runs": [*CLEAN, run(2, 20, 2)]}), set()),
)
def test_a_frozen_worker_is_excused_only_for_what_it_had(history, failed):
    assert failed_checks(**history) == failed


def cut(*runs, commits=((5, 3), (21.7, 2), (99, 4)), before=CLEAN):
    """The log is cut back to 1 at time 15, and grows to 4 with records whose ids are 11, 12 and 13."""
    log = [LOG[0], *(Entry(0, n, 10 + n) for n in (1, 2, 3))]
    return {"runs": [*before, *runs], "log": log, "commits": commits, "faults": [Fault("", cut=Cut(0, 1, 3, 15))]}


REGROWN = [run(n, 20 + n, id=10 + n) for n in (1, 2, 3)]


@cases(
    back_to_the_cut=(cut(*REGROWN), set()),
    no_commit_shows_the_way_back=(cut(*REGROWN, commits=[(5, 3), (99, 4)]), set()),
    a_retry_is_cut_off=(cut(*REGROWN, before=[*CLEAN[:2], run(2, 3, outcome="fail")], commits=[(5, 2)]), set()),
    the_cut_is_missed=(cut(REGROWN[2], commits=[(5, 3), (99, 4)]), {"lost", "wedged"}),
    a_commit_counts_on_the_old_records=(cut(*REGROWN, commits=[(5, 3), (20, 2), (99, 4)]), {"lost"}),
    back_to_the_start=(cut(run(0, 19), *REGROWN, commits=[(5, 3), (18, 0)]), {"commits moved back", AGAIN, ORDER}),
    back_twice=(cut(*REGROWN, commits=[(5, 3), (20, 1), (30, 3), (31, 1), (99, 4)]), {"commits moved back"}),
    back_before_the_cut=(cut(*REGROWN, commits=[(5, 3), (12, 1), (99, 4)]), {"commits moved back"}),
    an_old_record_after_a_new_one=(cut(*REGROWN, run(2, 30), before=CLEAN[:2], commits=[(5, 2)]), {ORDER}),
    a_new_record_twice=(cut(*REGROWN, run(3, 30, id=13)), {AGAIN}),
)
def test_a_cut_log_is_judged_by_what_it_holds_in_the_end(history, failed):
    assert failed_checks(**history) == failed


@pytest.mark.parametrize("count", [2, 7, len(DECK), len(DECK) + 1, 100])
@pytest.mark.parametrize("seed", range(10))
def test_every_fault_is_dealt_with_others_of_other_families(seed, count):
    bursts = deal(seed, count)
    assert bursts == deal(seed, count)
    assert sum(map(len, bursts)) == count
    assert count < len(DECK) or {name for burst in bursts for name in burst} == set(DECK)
    for burst in bursts:
        families = [family for name in burst for family in KINDS[name].families]
        assert len(burst) in (2, 3) and len(families) == len(set(families))


SENT = [Output(("out",), each, "k", part) for each in LOG for part in range(2)]


@pytest.mark.parametrize(
    ("mode", "outputs", "failed"),
    [
        ("exactly-once", SENT, set()),
        ("at-least-once", SENT + SENT[:1], set()),
        ("exactly-once", SENT + SENT[:1], {"not exactly once"}),
        ("at-least-once", SENT[1:], {"outputs lost, or sent by a failed attempt"}),
        ("at-least-once", SENT[::-1], {"outputs out of order"}),
    ],
)
def test_outputs_are_judged_by_the_mode(mode, outputs, failed):
    evidence = Evidence("t", LOG, {}, CLEAN, [Commit(99, 0, 3)], [Process(1, 0, "a", 0, 0)], [], [], mode, outputs)
    assert {check for check, violations in judge(evidence).broken.items() if violations} == failed


@pytest.mark.parametrize(
    ("mode", "attempt", "is_excused"),
    [("exactly-once", 2, True), ("exactly-once", 1, False), ("at-least-once", 2, False)],
)
def test_a_key_may_go_on_behind_a_dead_letter_whose_transaction_is_then_aborted(mode, attempt, is_excused):
    spent = replace(run(0, 1, outcome="fail"), attempt=attempt)
    runs = [spent, run(1, 2), run(0, 20, 2, outcome="fail"), run(1, 22, 2)]
    processes = [Process(1, 0, "a", 0, 0), Process(2, 0, "a", 0, 11)]
    bursts, owners = [Burst([KILL, Fault("poison", poison={0: "raise"})], 10, 40)], [Owner(1, 0, 0), Owner(2, 0, 12)]
    evidence = Evidence("t", LOG[:2], {LOG[0]: 21}, runs, [Commit(99, 0, 2)], processes, owners, bursts, mode=mode)
    assert (not judge(evidence).broken[ORDER]) == is_excused
