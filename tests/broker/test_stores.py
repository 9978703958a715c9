"""Exactly-once effects, judged by a table of balances."""

import os
import random
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from tests.support.databases import Database
from tests.support.scene import KEEP_TRYING
from tests.support.supervisor import JSON
from tests.support.waiting import wait_until

ACCOUNTS = 40


class Bank:
    def __init__(self, scene, database, store, app="connect"):
        self.scene, self.sql = scene, database.sql
        self.env = {"BANK_DB": database.url, "BANK_STORE": store}
        self.owed = dict.fromkeys(range(ACCOUNTS), (0, 0))
        self._draw = random.Random(1)
        support = Path(__file__).parents[1] / "support"
        shutil.copy(support / "databases.py", scene.folder)
        shutil.copytree(support / "banks" / app, scene.folder, dirs_exist_ok=True)
        if database.kind == "sqlite":
            self.sql("PRAGMA journal_mode = WAL")
        self.sql("CREATE TABLE balances (account INTEGER PRIMARY KEY, cents BIGINT, payments INTEGER)")
        self.sql("INSERT INTO balances VALUES " + ",".join(f"({n}, 0, 0)" for n in range(ACCOUNTS)))

    def pay(self, count, **more):
        records = []
        for _ in range(count):
            account, cents = self._draw.randrange(ACCOUNTS), self._draw.randrange(1, 10**6)
            self.owed[account] = self.owed[account][0] + cents, self.owed[account][1] + 1
            payment = {"id": f"p{self._draw.getrandbits(64)}", "account": account, "cents": cents}
            records.append({"key": str(account), "value": payment | more})
        self.scene.produce(records)
        return records

    def start(self, *flags, host="a"):
        return self.scene.start("--threads", 2, *flags, host=host, env=self.env)

    def applied(self):
        return self.sql("SELECT SUM(payments) FROM balances")[0][0]

    def wait_for_more(self):
        before = self.applied()
        wait_until(lambda: self.applied() > before + 20, "payments flow")

    def assert_exact(self):
        self.scene.wait_no_lag()
        assert {row[0]: row[1:] for row in self.sql("SELECT * FROM balances")} == self.owed


@pytest.fixture
def bank(request, scene):
    kind, *rest = request.param.split()
    return Bank(scene, Database.new(kind, request), *rest)


def on(*banks, long=()):
    """Each is a database, a store, and perhaps one of the apps in tests/support/banks."""
    slow = [pytest.param(each, marks=pytest.mark.long) for each in long]
    return pytest.mark.parametrize("bank", [*banks, *slow], indirect=True)


@pytest.mark.long_unless(bank="postgres offsets")
@on(
    *("postgres offsets", "sqlite ids", "mariadb ids sqlalchemy"),
    long=[
        "postgres ids",
        "sqlite offsets",
        "mariadb offsets",
        "mariadb ids",
        "mariadb offsets django",
        "postgres ids django",
        "postgres offsets sqlalchemy",
    ],
)
def test_balances_are_exact_under_kills_rebalances_and_a_lost_host(scene, bank):
    scene.topic(4)
    # With so rare a commit, Kafka's offsets alone would apply hundreds of payments twice.
    flags = "--commit-interval", 5, "-Xsession.timeout.ms=2000"
    hosts = [bank.start(*flags), bank.start(*flags, "--scheme", 1, host="b")]
    for turn in range(4):
        bank.pay(200)
        bank.wait_for_more()
        os.kill(hosts[turn % 2].wait_running()[0]["pid"], signal.SIGKILL)
    bank.pay(200)
    bank.wait_for_more()
    hosts[0].kill()
    bank.pay(200)
    wait_until(lambda: len(hosts[1].partitions()) == 4, "the other host takes over")
    bank.start(*flags, "--commit-interval", 0.2, host="c").wait_running()
    assert hosts[1].stop() == 0
    bank.assert_exact()


@pytest.mark.long_unless(bank="postgres offsets")
@on("postgres offsets", "postgres ids", long=["mariadb offsets sqlalchemy", "mariadb ids django"])
def test_a_stale_owner_is_fenced_and_the_true_one_claims_again(scene, bank):
    scene.topic(1)
    bank.pay(5)
    supervisor = bank.start("--attempts", 1, *JSON)
    bank.assert_exact()
    bank.sql("UPDATE kafkasup_partitions SET token = 42")  # As a late claim by an earlier owner would.
    bank.pay(20)
    bank.assert_exact()
    assert supervisor.events("reclaiming", fenced=True)
    assert scene.dead_letters() == {}


@pytest.mark.long
@on("postgres offsets")
def test_an_owner_that_was_frozen_in_its_claim_cannot_move_the_table_back(scene, bank):
    topic = scene.topic(1)
    with (scene.folder / "app.py").open("a") as app:
        app.write("""
import signal
claim = OffsetTable.claim
def claim_after_a_freeze(self, assignment):
    if os.environ.pop("FREEZE", None):
        os.kill(os.getpid(), signal.SIGSTOP)
    return claim(self, assignment)
OffsetTable.claim = claim_after_a_freeze
""")
    bank.pay(5)
    where = "-b", scene.kafka.broker.address, "-g", scene.group, "-t", topic
    assert scene.command("seek", "--to", 0, "--yes", *where).returncode == 0
    stale = scene.start("-Xsession.timeout.ms=2000", env=bank.env | {"FREEZE": "1"})
    worker = psutil.Process(stale.wait_for(stale.workers, "it starts")[0]["pid"])
    wait_until(lambda: worker.status() == psutil.STATUS_STOPPED, "it freezes")
    bank.start(host="b")
    bank.pay(5)
    bank.assert_exact()
    token = bank.sql("SELECT token FROM kafkasup_partitions")
    worker.resume()
    wait_until(lambda: bank.sql("SELECT token FROM kafkasup_partitions") != token, "it goes on with its claim")
    bank.pay(5)
    bank.assert_exact()


@on("postgres offsets", "postgres ids")
@pytest.mark.long
def test_a_restart_of_the_database_costs_nothing(scene, bank, postgres, scheme):
    scene.topic(2)
    bank.pay(400)
    bank.start("--scheme", scheme, *KEEP_TRYING)
    bank.wait_for_more()
    postgres.stop()
    postgres.start()
    bank.assert_exact()


@pytest.mark.long
@on(
    "mariadb offsets django",
    long=["mariadb ids", "mariadb ids sqlalchemy", "postgres offsets sqlalchemy", "postgres ids django"],
)
def test_a_restart_of_the_database_is_an_outage_and_costs_no_dead_letter(scene, bank, request):
    """With the default failure settings, and for two workers that each made their engine or settings at import."""
    server = request.getfixturevalue(request.node.callspec.params["bank"].split()[0])
    topic = scene.topic(2)
    supervisor = bank.start("--procs", 2, *JSON)

    def is_past_its_attempts():
        return supervisor.events("outage") or any(each["attempt"] > 3 for each in supervisor.events("attempt_failed"))

    bank.pay(50)
    bank.assert_exact()
    bank.pay(400)
    bank.wait_for_more()
    server.stop()
    try:
        bank.pay(50)
        supervisor.wait_for(is_past_its_attempts, "a record is out of attempts")
    finally:
        server.start()
    bank.assert_exact()
    assert scene.dead_letters() == {}
    where = "-b", scene.kafka.broker.address, "-g", scene.group, "-t", topic
    assert "has these handlers: pay" in scene.succeed("check", *where, env=bank.env)


@pytest.mark.long_unless(bank="sqlite ids")
@on("sqlite offsets", "sqlite ids", long=["mariadb ids django", "mariadb offsets sqlalchemy"])
def test_a_dead_letter_is_rolled_back_stays_passed_over_and_replays_once(scene, bank):
    scene.topic(1)
    bank.pay(3)
    bank.pay(1, bad=True)
    supervisor = bank.start("--attempts", 1)
    scene.wait_no_lag()
    assert supervisor.stop() == 0
    supervisor = bank.start("--attempts", 1)
    bank.pay(1)
    scene.wait_no_lag()
    assert (bank.applied(), len(scene.kafka.read(f"{scene.topics[0]}-dlt"))) == (4, 1)
    scene.open_gate("cured")
    assert "Replayed 1; 0 failed" in scene.command("dlq", "replay", env=bank.env).stdout
    bank.assert_exact()


@pytest.mark.long
@on("sqlite offsets", long=["mariadb offsets django", "postgres offsets sqlalchemy"])
def test_the_table_beats_kafkas_commit_but_follows_a_seek(scene, bank):
    topic = scene.topic(1)
    bank.pay(10)

    def run_to_the_end():
        supervisor = bank.start(*JSON)
        supervisor.wait_for_event("took_over")
        scene.wait_no_lag()
        assert supervisor.stop() == 0
        return bank.applied()

    assert run_to_the_end() == 10
    scene.kafka.set_offsets(scene.group, {(topic, 0): 0})
    assert run_to_the_end() == 10
    where = "-b", scene.kafka.broker.address, "-g", scene.group, "-t", topic
    assert scene.command("seek", "--to", 7, "--yes", *where).returncode == 0
    assert run_to_the_end() == 13
    supervisor = bank.start(*JSON)
    supervisor.wait_for_event("took_over")
    assert scene.command("seek", "--to", 8, "--yes").returncode == 0
    wait_until(lambda: bank.applied() == 15, "two run again")
