"""examples/shop, started as `make shop` starts it."""

import json
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
from websockets.sync.client import connect

from deploy.kafka.node import free_ports
from tests.support.supervisor import clean_environ
from tests.support.waiting import wait_until


@pytest.mark.long
def test_orders_are_paid_or_cancelled_and_a_websocket_shows_it():
    (port,), opener = free_ports(1), urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(path, **body):
        headers = {"Content-Type": "application/json"}
        with opener.open(
            urllib.request.Request(f"http://127.0.0.1:{port}{path}", json.dumps(body).encode(), headers)
        ) as got:
            return json.load(got)

    def connected():
        with suppress(OSError):
            return connect(f"ws://127.0.0.1:{port}/events", proxy=None)

    command, env = [sys.executable, "-m", "examples.shop", "--port", str(port)], clean_environ(SECONDS_TO_PAY="8")
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], env=env) as shop:
        try:
            with wait_until(connected, "the shop opens", 120) as events:
                seen = {}

                def read(count):
                    for event in (json.loads(events.recv(60)) for _ in range(count)):
                        seen.setdefault(event["order"], []).append(event["status"])

                good, late, never = (post("/orders", item="tea", cents=450, card=each) for each in ("good", "x", "x"))
                post(f"/orders/{late}/payments", card="good")
                post(f"/orders/{good}/payments", card="good")
                read(5)
                assert seen == {good: ["paid"], late: ["unpaid", "paid"], never: ["unpaid", "cancelled"]}
        finally:
            shop.terminate()
    assert shop.returncode == 0
