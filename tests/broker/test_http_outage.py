"""The README's pipeline, on default settings, with a call to an HTTP service that goes down."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.waiting import wait_until

CALL = """
    if record.data["cents"]:  # Free orders return early.
        CLIENT.get(os.environ["SERVICE"]).raise_for_status()
"""


class Service(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.calls.append(status := self.server.status)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.status, server.calls = 200, []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def readme_app(source, out):
    code = re.search(r"```python\n(.*?)```", (Path(__file__).parents[2] / "README.md").read_text(), re.DOTALL)[1]
    code, count = re.subn(r"(def invoice.*)\n", lambda found: found[1] + CALL, code)
    assert count == 1
    code = code.replace('"orders"', repr(source)).replace('"invoices"', repr(out))
    return f"import httpx, os\nCLIENT = httpx.Client(trust_env=False)\n{code}"


@pytest.mark.parametrize("outage_s", [4, pytest.param(60, marks=pytest.mark.long)])
@pytest.mark.parametrize("free_share", [0.5, pytest.param(0, marks=pytest.mark.long)])
def test_an_outage_costs_no_dead_letter_and_every_order_gets_its_invoice(scene, service, outage_s, free_share):
    source, out, producer = scene.topic(4), scene.kafka.create_topic(4), scene.kafka.producer()
    (scene.folder / "app.py").write_text(readme_app(source, out))

    def order(count):
        ids = range(len(scene.produced), len(scene.produced) + count)
        values = [{"id": n, "cents": 100 * (n % 2 >= 2 * free_share)} for n in ids]
        scene.produced += scene.kafka.produce(source, [{"key": str(v["id"]), "value": v} for v in values], producer)

    supervisor = scene.start(topics=[], env={"SERVICE": f"http://127.0.0.1:{service.server_port}"})
    order(50)
    scene.wait_no_lag()
    service.status, until = 503, time.monotonic() + outage_s
    while time.monotonic() < until:
        order(10)
        time.sleep(0.2)
    supervisor.wait_for(lambda: "looks like an outage" in supervisor.problems(), "status says so")
    service.status = 200
    scene.wait_no_lag(45 + 2 * outage_s)  # A busy machine serves no faster than the orders came.
    invoiced = sorted(json.loads(each.value())["order"] for each in scene.kafka.read(out))
    assert (invoiced, scene.dead_letters()) == (list(range(len(scene.produced))), {})
    assert 503 in service.calls
    wait_until(lambda: "looks like an outage" not in supervisor.problems(), "status says that it is over")
