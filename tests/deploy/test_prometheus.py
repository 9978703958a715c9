"""The alerts and the dashboard, against promtool and a real Prometheus that scrapes a real run."""

import contextlib
import json
import re
import shlex
import shutil
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from typer.main import get_command

from deploy.kafka.broker import free_ports
from kafkasup.supervisor.cli import cli
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "deploy/prometheus"
ALERTS = (FOLDER / "alerts.yml").read_text()
DASHBOARD = json.loads((ROOT / "deploy/grafana/kafkasup.json").read_text())


def promtool(*arguments, typed=""):
    done = subprocess.run(["promtool", *arguments], cwd=FOLDER, input=typed, capture_output=True, text=True, timeout=90)
    return "" if done.returncode == 0 else done.stdout + done.stderr


class Prometheus:
    def __init__(self, address):
        self._address = address

    def ask(self, path, **parameters):
        url = f"http://{self._address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as answer:
                return json.load(answer)["data"]
        except urllib.error.HTTPError as error:
            error.add_note(f"{parameters}: {error.read().decode()}")
            raise

    def is_ready(self):
        with contextlib.suppress(OSError):
            return self.ask("rules")["groups"]
        return False

    def series(self, query):
        return [each for each in self.ask("query", query=query)["result"] if each["value"][1] != "NaN"]

    def values(self, query):
        return [float(each["value"][1]) for each in self.series(query)]

    def has(self, query, labels=()):
        return any(each["metric"].keys() >= set(labels) for each in self.series(query))


@contextlib.contextmanager
def scraping(folder, targets):
    """With the shipped configuration, but for the targets and the interval."""
    config = (FOLDER / "prometheus.yml").read_text().replace('["localhost:9400"]', json.dumps(targets))
    (folder / "prometheus.yml").write_text(config.replace("15s", "1s"))
    shutil.copy(FOLDER / "alerts.yml", folder)
    address = f"127.0.0.1:{free_ports(1)[0]}"
    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"
    process = subprocess.Popen(["prometheus", "--log.level=warn", *flags], cwd=folder)
    try:
        wait_until((prometheus := Prometheus(address)).is_ready, "Prometheus has loaded the rules")
        yield prometheus
    finally:
        process.kill()
        process.wait()


def parts_of(expression):
    """Each side of a set operator, without its threshold. One side's data would otherwise hide the other's lack."""
    bare = re.sub(r" (>|==) \d+", "", re.sub(r" offset \w+", "", expression))
    ungrouped = re.sub(r" or \((.*)\)$", r" or \1", bare)
    return re.split(r" (?:and|or|unless) ", ungrouped)


def test_promtool_accepts_the_configuration_and_the_rules():
    assert promtool("check", "config", "--lint-fatal", "prometheus.yml") == ""
    assert promtool("check", "rules", "--lint-fatal", "alerts.yml") == ""


def test_each_alert_fires_and_also_stays_quiet():
    assert promtool("test", "rules", "alerts_test.yml") == ""
    names, cases = set(re.findall(r"- alert: (\w+)", ALERTS)), (FOLDER / "alerts_test.yml").read_text()
    assert set(re.findall(r"- alertname: (\w+)", cases)) == names
    assert set(re.findall(r"- \{alertname: (\w+)", cases)) == names


def test_each_alert_names_a_command_that_exists_and_is_in_the_manual():
    names, lines = re.findall(r"- alert: (\w+)", ALERTS), re.findall(r"command: kafkasup (.*)", ALERTS)
    assert len(names) == len(lines) == ALERTS.count("runbook: docs/runbook.md#")
    for line in lines:
        command, words = get_command(cli), shlex.split(re.sub(r"\{\{.*?\}\}", "orders", line))
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("kafkasup", words)  # Raises for a wrong flag.
    assert re.findall(r"^\| `(Kafkasup\w+)`", (ROOT / "docs/guides/deploying.md").read_text(), re.MULTILINE) == names


def test_every_query_finds_data_in_a_real_run(scene):
    topic, stuck = scene.topic(2), scene.topic(1)
    scene.produce([{"key": "a", "value": {"wait": "gate"}}] * 25, stuck)
    targets = [f"127.0.0.1:{port}" for port in free_ports(2)]
    scene.write_app("""
        import sqlite3
        from kafkasup.stores import Outbox
        app.relay(Outbox(lambda: sqlite3.connect("outbox.db")))
    """)
    # A short drain, in case the stuck partition has to move to the host that joins second.
    hosts = [scene.start("--http", each, "--drain-timeout", 1, host=str(n)) for n, each in enumerate(targets)]

    def filled(text):
        variables = {"$group": scene.group, "$instance": ".*", "$__rate_interval": "1m"}
        return re.sub(r"\$\w+", lambda name: variables[name[0]], text)

    with scraping(scene.folder, targets) as prometheus:
        # Each query, with the labels that its legend or its annotations use.
        wanted = [
            (filled(target["expr"]), re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")))
            for panel in DASHBOARD["panels"]
            for target in panel.get("targets", ())
        ]
        for variable in DASHBOARD["templating"]["list"][1:]:
            query, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            wanted.append((filled(query), [label]))
        rules = {rule["name"]: rule for group in prometheus.ask("rules")["groups"] for rule in group["rules"]}
        for rule in rules.values():
            labels = re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))
            wanted += [(part, labels) for part in parts_of(rule["query"])]
        # One value that exists would hide another that is misspelled.
        for query, _ in list(wanted):
            for choices in re.findall(r'=~"([\w|]+)"', query):
                wanted += [(query.replace(choices, choice), []) for choice in choices.split("|")]

        def empty():
            return [query for query, labels in wanted if not prometheus.has(query, labels)]

        with scene.traffic(topic):
            wait_until(lambda: prometheus.values("count(kafkasup_broker_up == 1)") == [2], "both hosts are scraped")
            wait_until(lambda: not empty(), lambda: f"these find data: {empty()}")
        (lag,) = (panel["targets"][0]["expr"] for panel in DASHBOARD["panels"] if panel["title"] == "Lag")
        wait_until(lambda: prometheus.values("sum(kafkasup_lag_records)") == [50], "both report the stuck topic")
        assert prometheus.values(filled(lag)) == [25]
        assert promtool("check", "metrics", typed=hosts[0].get("/metrics")[1]) == ""

        absences = [rules[name]["query"] for name in ("KafkasupDown", "KafkasupGroupGone")]
        assert not any(map(prometheus.has, absences))
        for host in hosts:
            host.kill()
        wait_until(lambda: all(map(prometheus.has, absences)), "the hosts are missed")
