import math
import random

import pytest
from rich.cells import cell_len

from kafkasup.shared.ipc.board import WorkerState
from kafkasup.shared.ipc.lags import Lag
from kafkasup.shared.ipc.pauses import Pauses
from kafkasup.shared.ipc.problems import Problem, ProblemKind
from kafkasup.shared.ipc.views import Holder, PartitionView
from kafkasup.supervisor.commands.top.alerts import alerts_of
from kafkasup.supervisor.commands.top.layout import View, frame, report
from kafkasup.supervisor.commands.top.rows import snapshot_of
from kafkasup.supervisor.commands.top.samples import BrokerSample, HostSample, Samples
from kafkasup.supervisor.commands.top.terminal import keys_in
from kafkasup.supervisor.commands.top.trends import trend_of
from kafkasup.supervisor.holders import Owned
from kafkasup.supervisor.overview import Overview, SupervisorState, WorkerOverview


def worker(slot, at):
    """It owns partition `slot`, and handles 100 records a second."""
    return WorkerOverview(
        slot=slot,
        set=None,
        pid=100 + slot,
        state=WorkerState.RUNNING,
        cpus=[slot],
        pinned=True,
        restarts=0,
        last_exit=None,
        threads=4,
        busy=1,
        memory=50 << 20,
        queued_records=0,
        queued_bytes=0,
        silent_s=0.1,
        partitions={"orders": [slot]},
        running=[],
        problems=[],
        cpu_s=at / 10,
        counts={"processed": 100 * at},
        suspects=[],
        waiting_outputs=0,
    )


def host(workers, *, stuck=None, hot=None, key="k"):
    """Ten seconds of samples. Partition `stuck` commits nothing, and `hot` gets ten times the records."""
    hosts, brokers = [], []
    for at in range(10):
        each, owned, lags = [worker(slot, at) for slot in range(workers)], {}, {}
        for n in range(workers):
            holder = Holder(7, 0, 25, key, "ValueError") if n == stuck else None
            view = PartitionView("orders", n, n, holder=holder, hot_keys=[(key, 0.9)] if n == hot else [])
            owned["orders", n] = Owned(each[n], view, holder, 60 if holder else 0, None, each[n])
            lags["orders", n] = Lag("orders", n, 7 if n == stuck else 100 * at, 10 + (1000 if n == hot else 100) * at)
        overview = Overview(
            at=at,
            pid=1,
            state=SupervisorState.RUNNING,
            app="app:app",
            group="g",
            scheme=2,
            order="key",
            threads=4,
            drain_timeout=30,
            http=None,
            topics={"orders": workers},
            workers=each,
            problems=[],
            faults=[],
            is_ready=True,
            counts={},
            timings={},
            restarts={},
            advice=[],
            shares_work=False,
        )
        hosts.append(HostSample(overview, owned, Pauses("g")))
        brokers.append(BrokerSample(at, lags, {}))
    return Samples(tuple(hosts), tuple(brokers))


def screen(samples, width=80, height=24, keys="", now=9):
    snapshot = snapshot_of(samples, now, 1)
    lines, view = frame(snapshot, alerts_of(snapshot), View(), width, height)
    for key in keys_in(keys):
        lines, view = frame(snapshot, alerts_of(snapshot), view.after(key), width, height)
    return [line.plain for line in lines]


def trend(commits, ends):
    return trend_of([(at, Lag("t", 0, *pair)) for at, pair in enumerate(zip(commits, ends, strict=True))])


@pytest.mark.parametrize(
    ("commits", "ends", "catch_up_s"),
    [
        ([0, 300, 600, 900], [5000, 5100, 5200, 5300], 22),
        ([0, 50, 100, 150], [5000, 5100, 5200, 5300], math.inf),
        ([7, 7, 7, 7], [900, 900, 900, 900], math.inf),
        ([0, 0, 200, 200], [50, 150, 250, 350], 0),  # Commits come in steps.
        ([9000, 9100, 0, 1000, 2000], [10_000] * 5, 8),  # What came before a seek does not count.
        ([None, None], [10, 20], None),
        ([0], [5000], None),
    ],
)
def test_the_time_to_catch_up(commits, ends, catch_up_s):
    assert trend(commits, ends).catch_up_s == pytest.approx(catch_up_s)


def test_an_even_load_raises_no_alert():
    assert alerts_of(snapshot_of(host(8), 9, 1)) == []


def test_the_one_held_record_and_the_one_hot_key_among_64_workers_are_on_the_first_screen():
    text = "\n".join(screen(host(64, stuck=57, hot=41, key="acme")))
    assert "kafkasup skip orders:57:7" in text and "@7 60s try 25" in text
    assert "orders[41] gets 1000 records/s, other partitions 100" in text and "orders[41] is 90% acme" in text
    assert "\n57    holding" in text


@pytest.mark.parametrize(("key", "form"), [("w", "{} "), ("p", "orders[{}] ")])
def test_paging_reaches_every_row(key, form):
    lines = [line for pages in range(5) for line in screen(host(64), keys=key + " " * pages)]
    assert [n for n in range(64) if not any(line.startswith(form.format(n)) for line in lines)] == []


def test_figures_that_have_stopped_coming_are_called_old():
    assert "stale" not in "".join(screen(host(2)))
    assert "(stale)" in screen(host(2)._replace(broker_error="Kafka does not answer."))[1]
    assert screen(host(2), now=30)[2].startswith("DOWN")


@pytest.mark.parametrize("seed", range(30))
def test_any_key_stays_text_and_within_any_screen(seed):
    draw = random.Random(seed)
    key = "".join(draw.choices(["\x1b[2J", "\n", "\r", "\x9b", "\u202e", "[bold]", "東京", " ", "x" * 20], k=8))
    workers, width, height = draw.choice([1, 3, 64, 200]), draw.randint(10, 200), draw.randint(3, 60)
    samples = host(workers, stuck=0, hot=workers - 1, key=key)
    lines = screen(samples, width, height, "".join(draw.choices("wpa\t bjkgG", k=4)))
    assert len(lines) == height and max(map(cell_len, lines)) <= width
    snapshot = snapshot_of(samples, 9, 1)
    assert all(line.isprintable() for line in lines + [each.plain for each in report(snapshot, alerts_of(snapshot))])


def test_no_skip_is_offered_in_an_outage():
    samples = host(2, stuck=0)
    samples.host[-1].overview.workers[0].problems.append(Problem("In any words.", ProblemKind.OUTAGE))
    text = "\n".join(screen(samples))
    assert "HELD" in text and "kafkasup skip" not in text


def alerts_with(problem):
    samples = host(2, stuck=0)
    samples.host[-1].overview.workers[0].problems.append(problem)
    return [(each.kind, *each.commands) for each in alerts_of(snapshot_of(samples, 9, 1))]


def test_a_problem_counts_by_its_fields_and_not_by_its_words():
    held = "HELD", "kafkasup skip orders:0:7"
    words = "orders[0]@7 3 attempts failed, which looks like an outage. Try kafkasup skip --all-failing."
    assert alerts_with(Problem(words)) == [("PROBLEM",), held]
    assert alerts_with(Problem("?", may_be_bad_records=True)) == [("PROBLEM", "kafkasup skip --all-failing"), held]
    assert alerts_with(Problem("?", ProblemKind.RETRIES, ("orders", 0, 7))) == [held]
    assert alerts_with(Problem("?", ProblemKind.RETRIES, ("orders", 0, 8))) == [("PROBLEM",), held]
