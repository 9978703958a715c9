"""examples/wallet.py, which uses the whole stack: on real servers under faults, and with no server at all."""

import importlib
import os
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest
from prometheus_client import REGISTRY
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

from kafkasup import Record, testing
from kafkasup.shared.api.codec import Codec
from tests.support.collector import TRACE, Collector, traceparent
from tests.support.databases import Database


@pytest.fixture
def wallet(tmp_path, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", f"sqlite:///{tmp_path}/wallet.db")
    yield (module := importlib.import_module("examples.wallet"))
    module.engine.dispose()
    REGISTRY.unregister(module.BOOKED)
    del sys.modules["examples.wallet"]


def open_accounts(wallet, engine, *names):
    wallet.Base.metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        session.add_all(wallet.Account(name=name, cents=0) for name in names)


def balances(engine):
    with engine.connect() as connection:
        return dict(connection.execute(text("SELECT name, cents FROM accounts")).all())


def movement(wallet, number, account, kind, cents):
    value = wallet.MOVEMENT.encode(wallet.Movement(id=str(number), account=account, cents=cents), "movements")
    headers = [("type", kind.encode()), ("traceparent", traceparent())]
    return {"key": account.encode(), "value": value, "headers": headers}


def test_with_no_server(wallet, monkeypatch):
    monkeypatch.setattr(Codec, "_registry", None)
    open_accounts(wallet, wallet.engine, "ann")
    given = [(1, "ann", "payment", 500), (1, "ann", "payment", 500), (2, "bob", "payment", 9), (3, "ann", "refund", 70)]
    outcome = testing.run(wallet.app, [Record(**movement(wallet, *each)) for each in given], tracing=True)
    assert balances(wallet.engine) == {"ann": -430}
    assert [wallet.MOVEMENT.decode(each).id for each in outcome.sent] == ["1", "3"]
    assert all(TRACE.encode() in dict(each.headers)["traceparent"] for each in outcome.sent)
    assert [(record.key, retry.after) for record, retry in outcome.retries] == [(b"bob", 5)] * 100
    assert [record.key for record, _ in outcome.dead_letters] == [b"bob"]
    assert REGISTRY.get_sample_value("wallet_bookings_total", {"type": "refund"}) == 1


@pytest.mark.long
@pytest.mark.own_broker  # Its topics have fixed names, which the tutorial uses too.
def test_it_is_exact_through_kills_a_database_restart_and_a_registry_outage(scene, postgres, registry, wallet):
    engine = create_engine(url := Database(postgres.new_database()).for_sqlalchemy(), pool_pre_ping=True)
    accounts = [f"account-{n}" for n in range(20)]
    open_accounts(wallet, engine, *accounts[1:])
    scene.topic(4, name="movements")
    scene.kafka.create_topic(2, "receipts")
    given = [(n, accounts[n % 20], "payment" if n % 3 else "refund", n + 1) for n in range(1500)]
    records = [movement(wallet, *each) for each in given + given[:100]]
    portions = (records[at : at + 400] for at in range(0, len(records), 400))

    def booked():
        with engine.connect() as connection:
            return connection.scalar(text("SELECT sum(abs(cents)) FROM accounts"))

    def kill_one_at_work(first=lambda: None):
        before = booked()
        scene.produce(next(portions))
        supervisor.wait_for(lambda: booked() != before, "it books")
        victim = supervisor.wait_for(lambda: [each for each in supervisor.workers() if each["partitions"]], "work")[0]
        first()
        os.kill(victim["pid"], signal.SIGKILL)

    with Collector() as collector:
        env = collector.env | {"DATABASE_URL": url, "PYTHONPATH": str(Path(__file__).parents[2])}
        env["OTEL_BSP_SCHEDULE_DELAY"] = "100"
        flags = "--tracing", "--http", "127.0.0.1:0", "--procs", 2, "--rate-limit", 300, "--retry-backoff-max", 0.5
        supervisor = scene.start("examples.wallet:app", *flags, *registry.flags, topics=[], env=env)
        kill_one_at_work()
        postgres.stop()
        scene.produce(next(portions))
        supervisor.wait_for_log("OperationalError")
        postgres.start()
        kill_one_at_work(registry.cut)  # Its successor has no schema in memory.
        scene.produce(next(portions))
        supervisor.wait_for_log("RegistryError")
        registry.mend()
        supervisor.wait_for(lambda: any("kafkasup.outcome" in each.attributes for each in collector.spans), "a Retry")
        open_accounts(wallet, engine, accounts[0])
        scene.wait_no_lag()
        assert supervisor.metric("wallet_bookings_total", type="refund") > 0
        assert supervisor.stop() == 0
    expected = Counter()
    for _, account, kind, cents in given:
        expected[account] += cents if kind == "refund" else -cents
    assert (balances(engine), scene.dead_letters()) == (dict(expected), {})
    receipts = [wallet.MOVEMENT.decode(Record(value=each.value())) for each in scene.kafka.read("receipts")]
    assert {int(each.id) for each in receipts} == set(range(1500))
    assert {span.trace for span in collector.spans} == {TRACE}
    assert "retry" in {span.attributes.get("kafkasup.outcome") for span in collector.spans}
    engine.dispose()
