import re
from dataclasses import replace
from pathlib import Path

import pytest

from kafkasup.shared.config.client_check import check_with_client
from kafkasup.shared.config.client_settings import consumer_config, handler_timeout_s, max_poll_interval_s
from kafkasup.shared.config.settings import DECLARED, Settings
from kafkasup.shared.config.sources import find_run_dir, load_settings
from kafkasup.shared.errors import Misconfigured
from kafkasup.supervisor.commands.scaffold import EXAMPLES, config_text


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(toml='group = "g"', flags=None, client=(), **environ):
    Path("kafkasup.toml").write_bytes(toml.encode())
    return load_settings(flags or {}, client, None, environ)


def test_a_flag_beats_a_variable_which_beats_the_file():
    settings = load(
        'group = "g"\nthreads = 1\nprocs = 1\nscheme = 1\n[client]\na.b = 1\n"c.d" = true\ne = "file"\nf = "file"',
        {"threads": "3"},
        ["f=flag=1"],
        KAFKASUP_THREADS="2",
        KAFKASUP_PROCS="2",
        KAFKASUP_CLIENT_E="variable",
        KAFKASUP_CLIENT_F="variable",
        KAFKASUP_SERVICE_HOST="made by Kubernetes",
    )
    assert (settings.threads, settings.procs, settings.scheme) == (3, 2, 1)
    assert settings.client == {"a.b": "1", "c.d": "true", "e": "variable", "f": "flag=1"}


def test_a_file_saved_on_windows_and_typed_like_the_flags_reads_the_same():
    plain = load('group = "g"\ntopics = ["a", "b"]\ndrain_timeout = 5\nbuffer_bytes = "64MB"\ncpus = [0, 1, 2]')
    typed = '\ufeffgroup = "g"\r\ntopic = "a, b"\r\ndrain-timeout = "5"\r\nbuffer-bytes = "64 MiB"\r\ncpus = "0-2"\r\n'
    assert load(typed) == plain
    assert plain.buffer_bytes == 64 << 20


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"toml": "threds = 4"}, "'threds' in kafkasup.toml is not a setting. Did you mean 'threads'?"),
        ({"toml": "session.timeout.ms = 4"}, "go under [client]"),
        ({"toml": "threads = "}, "Cannot read kafkasup.toml as TOML"),
        ({"toml": "threads = true"}, "threads (from kafkasup.toml) must be auto or a whole number"),
        ({"toml": "topics = [true, {a = 1}]"}, "topics (from kafkasup.toml) must be"),
        ({"toml": 'group = "g"\nbrokers = []'}, "brokers is empty"),
        ({"toml": ""}, "group is not set"),
        ({"KAFKASUP_THREDS": "4"}, "Did you mean 'KAFKASUP_THREADS'?"),
        ({"KAFKASUP_PROCS": "0"}, "procs (from KAFKASUP_PROCS) must be auto, a whole number from 1 to 1024"),
        ({"KAFKASUP_CONFIG": "missing.toml"}, "Cannot read missing.toml"),
        ({"flags": {"order": "partitions"}}, "Did you mean 'partition'?"),
        ({"flags": {"fetchers": "4"}}, "from 1 to 3, not '4'"),
        ({"flags": {"drain_timeout": "nan"}}, "a number of seconds"),
        ({"flags": {"brokers": "kafka:90920"}}, "HOST:PORT"),
        ({"flags": {"cpus": "3-1"}}, "a CPU list"),
        ({"flags": {"app": "app.py"}}, "MODULE:NAME"),
        ({"flags": {"scheme": "1", "fetchers": "2"}}, "fetchers applies only to the pool scheme"),
        ({"client": ["enable.auto.commit=true"]}, "commits a record only once it is finished"),
        ({"client": ["group.instance.id=x"]}, "Each consumer gets its own id"),
        ({"client": ["auto.offset.reset=first"]}, "earliest, latest, none or such as by_duration:PT2H"),
        ({"client": ["sasl.password=${env:UNSET}"]}, "UNSET, which is not set"),
        ({"client": ["hunter2"]}, "NAME=VALUE"),
    ],
)
def test_a_wrong_setting_is_named(given, message):
    with pytest.raises(Misconfigured, match=re.escape(message)) as refusal:
        load(**given)
    assert "hunter2" not in str(refusal.value)


def test_the_run_directory_follows_its_file(tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/shop.toml").write_text('run_dir = "run"')
    assert find_run_dir({}, tmp_path / "etc/shop.toml", {}) == tmp_path / "etc/run"


def test_the_file_from_init_shows_the_true_defaults():
    uncommented = re.sub(r"(?m)^# (\w+ = )", r"\1", config_text())
    assert all(f"\n{name} = " in uncommented for name in DECLARED)
    assert load(config_text()) == Settings(group="my-app")
    Path("client.properties").touch()
    Path(".env").touch()
    examples = {name: DECLARED[name].kind.parse(raw) for name, raw in EXAMPLES.items()}
    assert examples["handler_timeout"] == handler_timeout_s(load())
    assert load(uncommented) == Settings(group="my-app", **examples)


def test_in_scheme_1_the_timeout_and_the_poll_interval_follow_each_other():
    def both(*client, **flags):
        settings = load(flags={"scheme": "1"} | flags, client=client)
        return handler_timeout_s(settings), max_poll_interval_s(settings)

    assert both() == (240, 360)
    assert both("max.poll.interval.ms=9000") == (6, 9)
    assert both(handler_timeout="800") == (800, 1200)
    assert both("max.poll.interval.ms=10000", scheme="2") == (240, 10)
    with pytest.raises(Misconfigured, match=r"must be below max\.poll\.interval\.ms\. With consumer-per-thread"):
        both("max.poll.interval.ms=10000", handler_timeout="10")


def test_consumers_share_one_prefetch_budget():
    one = Settings(group="g")
    many = replace(one, scheme=1, threads=32)
    for name in ("queued.max.messages.kbytes", "fetch.max.bytes"):
        assert consumer_config(many)[name] * 32 == consumer_config(one)[name]


def test_the_manual_lists_each_setting_as_declared():
    manual = (Path(__file__).parents[2] / "docs/reference/settings.md").read_text()
    rows = [
        f"| `{each.name}` | {f'`{each.default}`'.replace('True', 'true') if each.default else ''} | {each.help} |"
        for each in DECLARED.values()
    ]
    assert "\n".join(rows) in manual, "\n" + "\n".join(rows)


@pytest.mark.parametrize(
    "given",
    [
        "message.max.bytes=10485760",
        "receive.message.max.bytes=200000",
        "fetch.max.bytes=200000000",
        "fetch.max.bytes=2000",
        "queued.max.messages.kbytes=1",
    ],
)
def test_our_prefetch_sizes_make_way_for_the_users(given):
    check_with_client(settings := load(client=[given]))
    name, value = given.split("=")
    assert consumer_config(settings)[name] == value


def test_producer_settings_come_from_their_table_and_their_variables():
    toml = 'group = "g"\n[producer]\ncompression.codec = "lz4"\n"linger.ms" = 1\nacks = "all"\nbuffer.memory = 1'
    settings = load(toml, KAFKASUP_PRODUCER_LINGER_MS="20", KAFKASUP_PRODUCER_SERVICE_HOST="made by Kubernetes")
    assert settings.producer == {"compression.type": "lz4", "linger.ms": "20", "acks": "all"}
    assert "buffer.memory" in settings.notices[0]
    check_with_client(settings)


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("[producer]\nacks = 1", "acks cannot be set"),
        ("[producer]\nmessage.timeout.ms = 1000", "delivery.timeout.ms cannot be set"),
        ("[producer]\ntransactional.id = 'mine'", "each consumer gets its own"),
        ("[producer]\nbatch.size = '1MB'", "batch.size must be a whole number"),
        ("[producer]\ncompresion.type = 'lz4'", "Did you mean 'compression.type'"),
        ("[producer]\ncompression.type = 'rar'", "refuses the settings for outputs"),
        ("producer = 'lz4'", "must be a table"),
        ("[producers]\nlinger.ms = 1", "Did you mean 'producer'"),
        ("exactly_once = true\n[client]\nisolation.level = 'read_uncommitted'", "needs isolation.level=read_committed"),
    ],
)
def test_a_producer_setting_that_cannot_work_is_refused(toml, cause):
    with pytest.raises(Misconfigured, match=cause):
        check_with_client(load(f'group = "g"\n{toml}'))


def test_exactly_once_commits_more_often_unless_told_otherwise_and_takes_a_vendors_timeouts():
    toml = 'group = "g"\nexactly_once = true\n[client]\nrequest.timeout.ms = 30000\nretries = 0'
    assert (load(toml).commit_interval, load(toml, {"commit_interval": "2"}).commit_interval) == (0.1, 2)
    check_with_client(load(toml))
