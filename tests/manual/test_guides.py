"""The guides, followed from top to bottom on real servers. Each test then looks at the result for itself."""

import io
import json
import os
import re
import shlex
import signal
from decimal import Decimal

import fastavro
import psutil
import pytest
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion

from deploy.kafka.jars import classpath
from deploy.kafka.node import QUICK_JAVA, free_ports
from tests.support.collector import PRODUCER, TRACE, Collector
from tests.support.databases import KINDS, Database
from tests.support.kafka import unique
from tests.support.waiting import wait_until
from tests.upgrade import releases

DIRECT = {"no_proxy": "localhost,127.0.0.1"}


def values(kafka, topic):
    return [json.loads(each.value()) for each in kafka.read(topic)]


def workers(reader):
    return json.loads(reader.run("kafkasup status --json", is_polled=True))["workers"]


@pytest.mark.long
def test_exactly_once(read, kafka):
    reader = read("guides/exactly-once.md", kafka, topics={"purchases": 2, "invoices": 2})
    reader.follow(until="Test it")
    assert (reader.folder / "crashed").exists()
    assert values(kafka, "invoices") == [{"purchase": number, "tax": 200} for number in range(1, 1001)]
    assert sum(kafka.ends("invoices").values()) > 1000, "Transactions leave markers."


@pytest.mark.long
def test_state(read, kafka):
    names = "swipes", "flags", "checkouts", "settlements", "cancellations", "countries", "takings", "totals"
    read("guides/state.md", kafka, topics=dict.fromkeys(names, 2)).follow(until="Test it")
    assert [each.key() for each in kafka.read("cancellations")] == [b"order-2"]
    assert values(kafka, "flags") == [6]


@pytest.mark.long
def test_avro(read, kafka, registry):
    replace = {"http://localhost:8081/apis/ccompat/v6": registry.url}
    reader = read("guides/avro.md", kafka, topics={"parcels": 2, "prices": 2}, replace=replace, env=DIRECT)
    reader.follow()
    with registry.client() as client:
        assert client.get_versions("parcels-value") == [1, 2]
        schema = json.loads(client.get_latest_version("prices-value").schema.schema_str)
    prices = [fastavro.schemaless_reader(io.BytesIO(each.value()[5:]), schema) for each in kafka.read("prices")]
    assert sorted((each["parcel"], each["euros"]) for each in prices) == [
        ("p-1", Decimal("4.50")),
        ("p-2", Decimal("14.50")),
    ]
    assert len(kafka.dead_letters("parcels", "pricing")) == 1


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_sqlalchemy(read, kafka, kind, request):
    database = Database.new(kind, request)
    replace = {"sqlite:///bank.db": database.for_sqlalchemy().removesuffix("?timeout=20")}
    read("guides/sqlalchemy.md", kafka, topics={"deposits": 2}, replace=replace).follow()
    assert database.sql("SELECT name, cents FROM accounts") == [("ada", 350)]
    assert kafka.read("deposits-dlt") == []


@pytest.mark.long
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_django(read, kafka, kind, request):
    database = Database.new(kind, request)
    replace = {'DATABASES["default"] |= ': f'DATABASES["default"] |= {database.for_django()} | '}
    reader = read("guides/django.md", kafka, topics={"charges": 2}, replace=replace)
    reader.follow()
    assert database.sql("SELECT account, cents FROM billing_charge ORDER BY id") == [("ada", 250), ("ada", 100)]
    assert "WARNING" not in reader.output()

    kafka.produce("charges", [{"value": {"id": "c-3", "account": "bob", "cents": 1}}])
    reader.start(f"kafkasup start billing.consumer:app -g billing -b {kafka.broker.address}")
    wait_until(lambda: len(database.sql("SELECT * FROM billing_charge")) == 3, "it works with no management command")


@pytest.mark.long
def test_outbox(read, kafka):
    read("guides/outbox.md", kafka).follow()
    assert [each.key() for each in kafka.read("placed")] == [b"7"]


@pytest.mark.long
def test_tracing(read, kafka):
    with Collector() as collector:
        replace = {
            "http://localhost:4318": collector.env["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"].removesuffix("/v1/traces"),
            "https://KEY@sentry.example.com/1": collector.env["SENTRY_DSN"],
        }
        env = DIRECT | {"SENTRY_DSN": None}
        read("guides/tracing.md", kafka, topics={"bookings": 2, "tickets": 2}, replace=replace, env=env).follow()
    [ticket] = kafka.read("tickets")
    _, trace, parent, _ = dict(ticket.headers())["traceparent"].decode().split("-")
    assert trace == TRACE and parent != PRODUCER
    spans = [(each.service, each.is_error) for each in collector.spans if each.name == "process bookings"]
    assert spans == [("ticketing", True)] * 3
    assert sorted(each["tags"]["attempt"] for each in collector.events) == ["1", "2", "3"]
    for event in collector.events:
        assert event["tags"].keys() == {"topic", "partition", "offset", "handler", "attempt"}
        assert event["exception"]["values"][-1]["type"] == "KeyError"


@pytest.mark.long
def test_rate_limited_api(read, kafka):
    replace = {"8099": str(*free_ports(1))}
    reader = read("guides/rate-limited-api.md", kafka, topics={"texts": 4}, replace=replace, env=DIRECT)
    reader.follow(until="Change the limit while it runs")
    assert "429" not in reader.output("service.py")
    reader.follow()
    taken = re.findall(r"(?m)^200 Code (\d+)$", reader.output("service.py"))
    assert sorted(map(int, taken)) == list(range(1, 61))
    assert [each.value() for each in kafka.read("texts-dlt")] == [b"This text is far too long."]


@pytest.mark.long
def test_large_model(read, kafka):
    reader = read("guides/large-model.md", kafka, topics={"reviews": 2, "scores": 2}, env={"KAFKASUP_PROCS": None})
    reader.follow()
    assert sorted(each["review"] for each in values(kafka, "scores")) == sorted(f"Review {n + 1}" for n in range(2000))
    assert reader.output().count("Loading the model.") == 2, "Once for each start."

    def running(other_than=None):
        pids = [each["pid"] for each in workers(reader) if each["state"] == "running" and each["pid"] != other_than]
        return len(pids) == 4 and pids

    reader.start("OMP_NUM_THREADS=1 kafkasup start")
    pids = wait_until(running, "four workers run")
    assert all(psutil.Process(pid).memory_full_info().uss < 100 << 20 for pid in pids), "The 200 MB are shared."
    os.kill(pids[0], signal.SIGKILL)
    wait_until(lambda: running(other_than=pids[0]), "the worker is back")
    assert reader.output().count("Loading the model.") == 3


@pytest.mark.long
def test_hosted_cluster(read, kafka, tmp_path):
    """Over TLS with SCRAM, as a user who has only the rights that the guide grants with Kafka's own tool."""
    broker, password = kafka.broker, unique("secret")
    user = UserScramCredentialUpsertion(
        "crm", ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096), password.encode()
    )
    kafka.admin.alter_user_scram_credentials([user])["crm"].result()
    replace = {
        "--bootstrap-server kafka.example.com:9093": f"--bootstrap-server {broker.address}",  # An administrator's.
        "kafka.example.com:9093": broker.tls_address,
        "PASSWORD": password,
    }
    reader = read("guides/hosted-cluster.md", kafka, topics={"signups": 2}, replace=replace)
    java = shlex.join(["java", *QUICK_JAVA, "-cp", classpath(), "org.apache.kafka.tools.AclCommand"])
    (tmp_path / "kafka-acls.sh").write_text(f'#!/bin/sh\nexec {java} "$@"\n')
    (tmp_path / "kafka-acls.sh").chmod(0o755)
    reader.env["PATH"] += f"{os.pathsep}{tmp_path}"
    (reader.folder / "admin.properties").touch()
    (reader.folder / "ca.pem").write_text(broker.certificate.read_text())
    kafka.produce("signups", [{"key": "a", "value": b"\xff"}, {"key": "a", "value": "Ada"}])

    reader.follow(until="Keep the password out of it")
    as_downloaded = (reader.folder / "client.properties").read_text()
    reader.follow()
    assert password not in (reader.folder / "client.properties").read_text() + reader.output()
    assert [each.value() for each in kafka.read("signups-dlt")] == [b"\xff"]
    reader.run("kafkasup check -X sasl.password=wrong", "...refused the login...", fails=True)
    for old, new, said in [
        ("ssl.truststore", "#", "certificate verify failed"),
        ("=PEM", "=JKS", "a JKS store, which only Java reads"),
        ("", "", "Connected to"),
    ]:
        (reader.folder / "client.properties").write_text(as_downloaded.replace(old, new))
        reader.run("kafkasup check", f"...{said}...", fails=bool(old))


@pytest.mark.long
def test_upgrade(read, kafka):
    """From the last release. In place of `pip install`, the test changes what Python finds."""
    topic, old = kafka.create_topic(2), releases.environ(releases.RELEASED)
    reader = read("guides/upgrade.md", kafka, env=old)
    (reader.folder / "kafkasup.toml").write_text(f'brokers = "{kafka.broker.address}"\ngroup = "{unique("group")}"\n')
    (reader.folder / "app.py").write_text(
        f"import kafkasup\napp = kafkasup.App()\n@app.handler({topic!r})\n"
        "def handle(record): print(f'Ran {record.value.decode()} in {kafkasup.__file__}', flush=True)\n"
    )
    kafka.produce(topic, [{"value": "1"}])
    reader.start("kafkasup start")
    reader.wait_for_output("Ran 1 in ...")
    identity = (reader.folder / ".kafkasup/identity.json").read_text()
    reader.follow(until="Install the new version")
    del reader.env["PYTHONPATH"]
    kafka.produce(topic, [{"value": "2"}])
    reader.follow()
    ran = [(number, releases.release_of(file)) for number, file in re.findall(r"Ran (\d) in (.+)", reader.output())]
    assert ran == [("1", releases.RELEASED), ("2", releases.PRESENT)]
    assert (reader.folder / ".kafkasup/identity.json").read_text() == identity


def test_the_tutorial(read, kafka):
    reader = read("tutorial.md", kafka, topics={"sales": 4, "receipts": 1})
    reader.follow(until="Run it on Kafka")
    assert reader.interrupt() == [0]
    reader.follow()
    assert sorted(each["sale"] for each in values(kafka, "receipts")) == list(range(1, 1001))


@pytest.mark.long
def test_develop(read, kafka):
    reader = read("guides/develop.md", kafka, topics={"readings": 2})
    reader.follow(until="Try it on live records")
    assert reader.interrupt() == [0]
    reader.follow()
    assert len(kafka.read("readings")) == 2, "The copy went to the embedded cluster."


@pytest.mark.long
def test_backfill(read, kafka):
    read("guides/backfill.md", kafka, topics={"visits": 2}).follow()
    assert [each.value() for each in kafka.read("visits-dlt")] == [b"oops"]
