"""`make loadtest ARGS="--only group"`: how soon a command acts, what reports cost, and the console of a large group."""

import contextlib
import json
import statistics
import tempfile
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from kafkasup.shared.config.settings import Settings
from kafkasup.supervisor.hosts.records import HostReport, PartitionLine, Presence, WorkerLine
from kafkasup.supervisor.hosts.topic import ControlTopic
from tests.load.data import Data
from tests.support.browser import console, page_at
from tests.support.laptop import Laptop, two_hosts
from tests.support.scene import Scene, keyed
from tests.support.waiting import wait_until

_HOSTS, _PARTITIONS, _LETTERS = 200, 5000, 100_000
_QUERIES = (
    "overview",
    "hosts",
    "partitions",
    "partitions?search=49",
    "dead_letters",
    "dead_letters?search=key-7",
    "history",
)


def measure(kafka, note, options):
    figures = {}
    for step in (_commands, _reports, _console):
        with tempfile.TemporaryDirectory(prefix="kafkasup-load-") as folder:
            scene = Scene(kafka, Path(folder))
            try:
                for name, figure in step(scene, options.repeats):
                    figures[name] = figure
                    note(f"{name}: {figure:,.2f}")
            finally:
                scene.end()
    return figures


def _commands(scene, repeats):
    """From the start of the command's process, with two busy hosts."""
    scene.topic(4)
    scene.produce(keyed(40_000, 1000, sleep=0.01))
    two_hosts(scene)
    laptop, effects, returns = Laptop(scene), [], []
    for _ in range(repeats):
        began = time.monotonic()
        wait_until(lambda at=began: len({run.pid for run in scene.history.runs() if run.start > at}) == 2, "both work")
        began = time.monotonic()
        laptop.succeed("pause")
        returns.append(time.monotonic() - began)
        time.sleep(1)
        effects.append(max(run.start for run in scene.history.runs()) - began)
        laptop.succeed("resume")
    yield "From typing pause to the last record that starts, s", statistics.median(effects)
    yield "Until the command returns, s", statistics.median(returns)


def _reports(scene, _):
    """Rates swing by far more than that, so this is the CPU of the process that reports, beside a busy worker."""
    scene.write_app("app = App()\napp.handler()(lambda record: sum(range(2000)))")
    scene.topics.append(Data(records=1_500_000).fill(scene.kafka))
    supervisor = scene.start()
    worker = psutil.Process(supervisor.wait_running()[0]["pid"])
    (monitor,) = (each for each in psutil.Process(supervisor.process.pid).children() if each != worker)
    time.sleep(3)
    before = [sum(each.cpu_times()[:2]) for each in (monitor, worker)]
    time.sleep(20)
    reporting, working = (sum(e.cpu_times()[:2]) - was for e, was in zip((monitor, worker), before, strict=True))
    assert working > 10, "The worker has run out of records."
    yield "The monitor's CPU, in percent of one busy worker's", 100 * reporting / working


def _console(scene, repeats):
    topic, kafka = scene.topic(_PARTITIONS), scene.kafka
    kafka.produce(kafka.create_topic(4, f"{topic}-dlt"), [_letter(scene, n) for n in range(_LETTERS)])
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with _simulated_hosts(scene), console(scene.folder, *Laptop(scene).flags) as link:
        base, _, token = link.partition("?token=")

        def ask(query):
            with opener.open(
                urllib.request.Request(f"{base}api/{query}", None, {"Authorization": f"Bearer {token}"})
            ) as got:
                return json.load(got)

        began = time.monotonic()
        wait_until(lambda: ask("overview")["letters"] == _LETTERS, "it has read all dead letters", 300)
        yield "The console's first reading of all dead letters, s", time.monotonic() - began
        wait_until(lambda: [*ask("overview")["series"].get("lag", ()), None][-2:][0] is not None, "it has the lag", 300)
        assert (ask("hosts")["total"], ask("partitions")["total"]) == (_HOSTS, _PARTITIONS)
        yield "Its slowest answer, s", max(_time(ask, query) for query in _QUERIES for _ in range(3 * repeats))
        with page_at(link) as page:

            def show(name):
                page.get_by_role("navigation").get_by_text(name).click()
                page.get_by_role("heading", level=1, name=name).wait_for()
                page.get_by_role("row").nth(20).wait_for()

            page.locator("[data-chart=lag] .scatterlayer .trace").wait_for(state="attached")
            names = ["Hosts", "Partitions", "Dead letters"] * repeats
            yield "The slowest page in Chromium, from the click, s", max(_time(show, name) for name in names)


def _time(call, argument):
    time.sleep(0.1)
    began = time.monotonic()
    call(argument)
    return time.monotonic() - began


def _letter(scene, number):
    texts = {"original-topic": scene.topics[0], "original-consumer-group": scene.group}
    texts |= {"exception-fqcn": f"shop.Error{number % 7}", "exception-message": f"Order {number} is unknown."}
    texts |= {"original-partition": (number % _PARTITIONS).to_bytes(4), "original-offset": number.to_bytes(8)}
    texts |= {"exception-stacktrace": "A line of a traceback.\n" * 40}
    return {"key": f"key-{number}", "value": b"x" * 100, "headers": {f"kafka_dlt-{n}": v for n, v in texts.items()}}


@contextlib.contextmanager
def _simulated_hosts(scene):
    """They report as often as real ones, each with 8 workers."""
    topic, ended = scene.topics[0], threading.Event()
    control = ControlTopic(Settings(brokers=(scene.kafka.broker.address,), group=scene.group), creates=True)

    def report_of(number, done):
        return HostReport(
            host=f"host{number}-{number:012x}",
            name=f"host{number}",
            version="1",
            release="/srv/shop",
            dead_letter_topic="{topic}-dlt",
            topics={topic: _PARTITIONS},
            workers=[WorkerLine(slot, "running", 4, 2, 10**8, processed=done) for slot in range(8)],
            partitions=[PartitionLine(topic, n, n % 8) for n in range(number, _PARTITIONS, _HOSTS)],
            counts={"processed": 8 * done},
        )

    def keep_reporting():
        for done in range(0, 10**6, 1000):
            reports = [report_of(number, done) for number in range(_HOSTS)]
            first = control.write(*reports) - _HOSTS + 1
            control.write(*(Presence(host=each.host, report_offset=first + n) for n, each in enumerate(reports)))
            if ended.wait(2):
                return

    with contextlib.closing(control), ThreadPoolExecutor(1) as pool:
        reporting = pool.submit(keep_reporting)
        try:
            yield
        finally:
            ended.set()
        reporting.result()
