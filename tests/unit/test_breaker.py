"""The parts of the outage rule that keep time. test_outage_rule.py has the rule itself."""

from kafkasup.worker.core.streaks import Streaks
from kafkasup.worker.host.limits import Allowance


def test_workers_share_one_allowance_which_thins_out(tmp_path):
    workers = [Allowance(tmp_path / "allowance") for _ in range(8)]
    given = [tick / 10 for tick in range(36_000) for each in workers[tick % 8 :][:2] if each.take(tick / 10)]
    assert 18 <= sum(at <= 20 for at in given) <= 21
    assert len(given) < 150
    assert not workers[0].take(given[-1] + 59)
    assert [workers[0].take(given[-1] + after_s) for after_s in (71, 71.5, 72)] == [True, False, True]


def test_a_thread_on_which_nothing_works_is_renewed_ever_more_rarely():
    streaks = Streaks()

    def is_worn_by_a_failure(now):
        streaks.failed(0, now, is_new_record=True)
        return streaks.take_worn() == {0}

    assert [tick / 10 for tick in range(1000) if is_worn_by_a_failure(tick / 10)] == [1, 3, 7, 15, 31, 61, 91]
    streaks.ended(0)
    assert not any(is_worn_by_a_failure(100 + tick / 100) for tick in range(99))


def test_a_thread_that_fails_alone_is_suspect_until_it_is_renewed():
    streaks = Streaks()
    for _ in range(5):
        streaks.failed(0, 1, is_new_record=True)
    assert (streaks.is_suspect(0, others_worked_at=0), streaks.is_suspect(0, others_worked_at=2)) == (False, True)
    streaks.renewed(0)
    assert not streaks.is_suspect(0, others_worked_at=2)
