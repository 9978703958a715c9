"""The examples with state give the same answers live and from a backlog, on real Kafka."""

import importlib
import json
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path

from kafkasup import Record, testing
from tests.support.waiting import wait_until

APPEND_TIME = {"message_timestamp_type": "LogAppendTime"}


def live_and_from_a_backlog(scene, name, out, traffic, **env):
    """`traffic` returns the outputs that it has to give."""
    scene.kafka.create_topic(1, out)
    env["PYTHONPATH"] = str(Path(__file__).parents[2])
    live = scene.start(f"examples.{name}:app", "--procs", 2, topics=[], env=env)
    live.wait_running()

    def outputs():
        return [(each.key().decode(), each.value().decode()) for each in scene.kafka.read(out)]

    expected = sorted(traffic())
    wait_until(lambda: sorted(outputs()) == expected, lambda: f"{sorted(outputs())} are {expected}")
    scene.begin_again()
    scene.start(f"examples.{name}:app", "--procs", 2, topics=[], env=env, host="b")
    wait_until(lambda: len(outputs()) >= 2 * len(expected), "the backlog is handled")
    scene.wait_no_lag()
    assert sorted(outputs()[len(expected) :]) == expected


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def test_card_limits(scene):
    def traffic():
        scene.produce([{"key": f"card-{card}", "value": {"n": n}} for n in range(8) for card in range(n, 9)])
        return [(f"card-{card}", compact({"n": n})) for n in range(5, 8) for card in range(n, 9)]

    scene.topic(4, name="card-payments")
    live_and_from_a_backlog(scene, "card_limits", "flagged-payments", traffic)


def test_unpaid_orders(scene):
    def pay(numbers):
        scene.produce([{"key": f"p{n}", "value": {"order": f"o{n}"}} for n in numbers], payments)

    def traffic():
        pay(range(0, 30, 3))  # Before their orders, or a slow machine could make them late.
        scene.produce([{"key": f"o{n}", "value": {}} for n in range(30)])
        wait_until(lambda: len(scene.kafka.read("cancelled-orders")) == 20, "the others are cancelled")
        pay(range(1, 30, 3))
        return [(f"o{n}", "unpaid") for n in range(30) if n % 3]

    scene.topic(3, name="new-orders", **APPEND_TIME)
    payments = scene.topic(2, name="order-payments", **APPEND_TIME)
    live_and_from_a_backlog(scene, "unpaid_orders", "cancelled-orders", traffic, SECONDS_TO_PAY="1")


def test_customer_lookup(scene):
    def traffic():
        scene.produce([{"key": f"c{n}", "value": {"n": n}} for n in range(20)])
        scene.kafka.produce(
            "customers", [{"key": f"c{n}", "value": {"name": f"{n}", "country": "NL"}} for n in range(20)]
        )
        return [(f"c{n}", compact({"n": n, "name": f"{n}", "country": "NL"})) for n in range(20)]

    scene.topic(2, name="shop-purchases")
    scene.kafka.create_topic(3, "customers", cleanup_policy="compact")
    live_and_from_a_backlog(scene, "customer_lookup", "enriched-purchases", traffic)


def test_revenue(scene):
    def traffic():
        until, sums = time.monotonic() + 2, Counter()
        while time.monotonic() < until:
            scene.produce([{"value": {"country": country, "cents": 7}} for country in ("NL", "FR", "NL")])
        for sale in scene.kafka.read("shop-sales"):
            sums[json.loads(sale.value())["country"], sale.timestamp()[1] // 500 * 500] += 7
        return [(country, compact({"minute": start, "cents": cents})) for (country, start), cents in sums.items()]

    scene.topic(3, name="shop-sales", **APPEND_TIME)
    live_and_from_a_backlog(scene, "revenue", "revenue", traffic, WINDOW_SECONDS="0.5")


def run_offline(name, *given):
    return testing.run(importlib.import_module(f"examples.{name}").app, given)


def test_sessions():
    click, minutes = Record(key=b"ann"), lambda count: timedelta(minutes=count)
    outcome = run_offline("sessions", click, minutes(14), click, minutes(15), click, minutes(14))
    assert [json.loads(each.value)["clicks"] for each in outcome.sent] == [2]
    assert outcome.state["sessions"][b"ann"].clicks == 1


def test_stream_join():
    def event(topic, ad):
        return Record(topic=f"ad-{topic}", value=b'{"id": "%b"}' % ad)

    early = event("clicks", b"a"), event("showings", b"a"), event("showings", b"b")
    outcome = run_offline("stream_join", *early, timedelta(minutes=5), event("clicks", b"b"), timedelta(minutes=5))
    assert ([each.key for each in outcome.sent], outcome.state, outcome.timers) == (
        [b"a"],
        {"sides": {}},
        {"sides": []},
    )
