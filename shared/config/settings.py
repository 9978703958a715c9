"""Every setting, declared once. Its flag, variable, TOML key, check and docs row derive from here."""

import math
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from kafkasup.shared.api.targets import Target
from kafkasup.shared.config import kinds
from kafkasup.shared.config.kinds import Address, Kind, Span

Order = Literal["key", "partition", "none"]


@dataclass(frozen=True)
class Declaration:
    """One setting as users meet it. `default` is written as it would be in TOML."""

    name: str
    default: Any
    kind: Kind
    help: str
    short: str = ""

    @property
    def flag(self) -> str:
        return "--topic" if self.kind is kinds.TOPIC else "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return "KAFKASUP_" + self.name.upper()


def _setting(default: Any, kind: Kind, help: str, short: str = "") -> Any:
    parsed = None if default is None else kind.parse(default)
    return field(default=parsed, metadata={"declared": (default, kind, help, short)})


@dataclass(frozen=True)
class TopicSet:
    """Topics that have workers of their own. The one set that names none takes the rest."""

    name: str
    topics: tuple[str, ...]
    values: dict[str, Any]
    """The settings that its workers have differently."""


@dataclass(frozen=True)
class Backfill:
    """What is special about the workers of `kafkasup backfill`, whose `group` is one of their own."""

    live_group: str
    ends: dict[tuple[str, int], int]
    """The offset at which each partition stops. Others are not read."""
    until_ms: int = 0
    """The time at which its range ends, if that is one. The clocks of its states stop there."""


@dataclass(frozen=True)
class Development:
    """Likewise for `kafkasup dev`."""

    start: Target | None
    """It joins no group, and reads every partition from here. With None it joins its group as usual."""
    writes: bool = True


@dataclass(frozen=True, kw_only=True)
class Settings:
    app: str = _setting("app:app", kinds.APP, "The App, or a plain function, looked up from the current directory.")
    brokers: tuple[str, ...] = _setting("localhost:9092", kinds.BROKERS, "Where to reach Kafka.", "-b")
    group: str = _setting(None, kinds.GROUP, "The consumer group. Required.", "-g")
    properties: Path | None = _setting(None, kinds.FILE, "A .properties file of client settings, as Java clients take.")
    env_file: Path | None = _setting(None, kinds.FILE, "A .env file of variables, for kafkasup and for the app.")
    topics: tuple[str, ...] = _setting(
        [], kinds.TOPIC, "Topics for a handler that names none. If all name theirs, only these are read.", "-t"
    )
    procs: int | Span | Literal["auto"] = _setting(
        "auto", kinds.PROCS, "Worker processes. auto follows the allowed CPUs and quota, and MIN:MAX follows the lag."
    )
    threads: int | Literal["auto"] = _setting(
        4, kinds.THREADS, "Handler threads in each worker. auto finds the number by measuring."
    )
    scheme: int = _setting(
        "pool", kinds.SCHEME, "Whether fetch threads feed a pool of threads, or each thread is a consumer of its own."
    )
    fetchers: int = _setting(1, kinds.count(1, 3), "Fetch threads in each worker, in the pool scheme.")
    share_work: bool = _setting(
        False, kinds.SWITCH, "Let a worker with CPU to spare run records of a busy one. It needs the pool scheme."
    )
    preload: bool = _setting(False, kinds.SWITCH, "Import the app once, and fork the workers from that process.")
    order: Order = _setting(
        "key", kinds.choice("key", "partition", "none"), "Which records run one after another, in offset order."
    )
    attempts: int = _setting(3, kinds.count(1, 10_000), "How often a record is tried before it is given up.")
    on_failure: str = _setting(
        "dead-letter",
        kinds.choice("dead-letter", "retry", "skip"),
        "What follows the last attempt: a dead letter, retries for ever, or a line in the log.",
    )
    dead_letter_topic: str = _setting(
        "{topic}-dlt", kinds.TEMPLATE, "Where dead letters go. {topic} is the record's own."
    )
    handler_timeout: float | None = _setting(
        None,
        kinds.seconds(0.1),
        "The longest that one call may take. 240, or with consumer-per-thread less if the client needs that.",
    )
    retry_backoff: float = _setting(0.1, kinds.seconds(0.001), "The wait after a first failure. It doubles each time.")
    retry_backoff_max: float = _setting(30, kinds.seconds(0.001), "The longest wait between two attempts.")
    drain_timeout: float = _setting(
        30, kinds.seconds(0), "How long running handlers get to finish at a stop or a rebalance."
    )
    reload_timeout: float = _setting(
        60, kinds.seconds(0.1), "How long a worker's successor gets to import the app, and again to join the group."
    )
    exactly_once: bool = _setting(
        False, kinds.SWITCH, "Write outputs, dead letters and offsets together, in Kafka transactions."
    )
    commit_interval: float = _setting(
        1, kinds.seconds(0.01), "The time between commits. With exactly_once it is 0.1 unless you set it."
    )
    commit_every: int | None = _setting(
        None, kinds.count(1, 1_000_000_000), "Also commit whenever a consumer has finished this many records."
    )
    commit_mode: str = _setting(
        "interval",
        kinds.choice("interval", "batch", "partition", "record"),
        "Except for interval: wait for a commit after each batch, each partition's share of it, or each record.",
    )
    rate_limit: float | None = _setting(None, kinds.RATE, "The most records a second that start, on the whole host.")
    partition_rate_limit: float | None = _setting(None, kinds.RATE, "The same for each partition.")
    buffer_bytes: int = _setting("128MB", kinds.size(16), "Each worker's budget for fetched records and outputs.")
    buffer_records: int = _setting(100_000, kinds.count(1, 10_000_000), "The most records that a worker queues.")
    max_memory: int | None = _setting(None, kinds.size(4096), "Replace a worker whose resident memory passes this.")
    max_records: int | None = _setting(None, kinds.count(1, 10**15), "Replace a worker after this many records.")
    memory_quota: int | None = _setting(None, kinds.size(4096), "Each worker's hard limit, in a delegated cgroup.")
    cpu_quota: float | None = _setting(None, kinds.CPU_TIME, "The same for CPU time. 0.5 is half of one CPU.")
    cpus: tuple[int, ...] = _setting([], kinds.CPUS, "Use only these CPUs.")
    pin: bool = _setting(True, kinds.SWITCH, "Pin each worker to its share of the CPUs.")
    run_dir: Path = _setting(".kafkasup", kinds.DIRECTORY, "Holds the control socket, member ids and crash journals.")
    http: Address | None = _setting(None, kinds.ADDRESS, "Serve /metrics, /healthz and /readyz here.")
    tracing: bool = _setting(False, kinds.SWITCH, "Give each attempt an OpenTelemetry span, and pass its trace on.")
    log_format: str = _setting("text", kinds.choice("text", "json"), "The form of log lines, on standard error.")
    log_level: str = _setting("info", kinds.choice("debug", "info", "warning", "error"), "The least level logged.")
    client: dict[str, str] = field(default_factory=dict, repr=False)
    producer: dict[str, str] = field(default_factory=dict, repr=False)
    """For outputs, on top of `client`."""
    registry: dict[str, str] = field(default_factory=dict, repr=False)
    """How to reach the schema registry."""
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    """What `env_file` adds to the environment of each process that may run the app."""
    sets: tuple[TopicSet, ...] = ()
    own_set: TopicSet | None = None
    """In a worker: the set that it serves."""
    release: int = 0
    """In a worker: it tells one reload's workers from another's."""
    notices: tuple[str, ...] = ()
    """What the user should hear about how the settings were read."""
    is_for_command: bool = False
    """A command says what stands in its way and ends, where a worker waits for it to mend."""
    named: frozenset[str] = field(default=frozenset(), compare=False)
    """Those that are set anywhere."""
    flagged: frozenset[str] = field(default=frozenset(), compare=False)
    """Those that are set on the command line."""
    is_elsewhere: bool = False
    """Whether these are for the other cluster that `[producer]` names. See `for_outputs`."""
    is_embedded: bool = False
    """The brokers are the embedded cluster, which makes a topic when it is first asked about it."""
    sets_up_django: bool = False
    """Before the app is imported, as it was for the caller of `app.run`."""
    backfill: Backfill | None = None
    development: Development | None = None

    @property
    def live_group(self) -> str:
        """Whose dead letters and stored ids they are."""
        return self.backfill.live_group if self.backfill else self.group

    @property
    def start_alone(self) -> Target | None:
        """Where a worker that joins no group starts. None for all others."""
        return self.development.start if self.development else None

    @property
    def is_apart(self) -> bool:
        """Whether it has no part in a control topic, as a backfill or `dev` beside a real group."""
        return self.backfill is not None or (self.start_alone is not None and not self.is_embedded)

    @property
    def keeps_changelogs(self) -> bool:
        """Otherwise its states are only in the run directory."""
        return self.start_alone is None

    @property
    def is_dry_run(self) -> bool:
        """Whether outputs and dead letters are only shown, no topic is made, and stores roll back."""
        return self.development is not None and not self.development.writes

    @property
    def first_threads(self) -> int:
        """What a worker starts with."""
        return 4 if self.threads == "auto" else self.threads

    @property
    def has_pool(self) -> bool:
        """Otherwise the scheme is consumer-per-thread."""
        return self.scheme == 2

    @property
    def consumers(self) -> int:
        """Group members in each worker."""
        return self.fetchers if self.has_pool else self.first_threads

    @property
    def follows_partitions(self) -> bool:
        return self.threads == "auto" and not self.has_pool

    @property
    def set_name(self) -> str | None:
        return self.own_set.name if self.own_set else None

    def dead_letter_topic_of(self, topic: str) -> str:
        return self.dead_letter_topic.replace("{topic}", topic)

    def of_set(self, chosen: TopicSet) -> "Settings":
        return replace(self, **chosen.values, topics=chosen.topics or self.topics, own_set=chosen)

    def of_each_set(self) -> "list[Settings]":
        return [self.of_set(each) for each in self.sets] or [self]

    def of_all_sets(self) -> "Settings":
        """For a command that concerns every topic."""
        return replace(self, topics=tuple(dict.fromkeys(name for each in self.of_each_set() for name in each.topics)))


DECLARED = {each.name: Declaration(each.name, *each.metadata["declared"]) for each in fields(Settings) if each.metadata}
PER_SET = (
    *("topics", "procs", "threads", "scheme", "fetchers", "order", "attempts", "on_failure", "handler_timeout"),
    *("retry_backoff", "retry_backoff_max", "commit_interval", "commit_every", "commit_mode", "partition_rate_limit"),
    *("buffer_bytes", "buffer_records", "max_memory", "max_records", "memory_quota", "cpu_quota", "share_work"),
)
"""What a [sets.NAME] table may hold."""


def threads_for(partitions: int, procs: int) -> int:
    """`--threads auto` with consumer-per-thread. Each has a client, with its connections and share of the buffer."""
    return min(max(math.ceil(partitions / procs), 1), 64)
