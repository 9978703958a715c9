"""Every setting, declared once. Its flag, variable, TOML key, check and docs row derive from here."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

Order = Literal["key", "partition", "none"]


@dataclass(frozen=True)
class Kind:
    """A sort of value. `parse` takes text or a TOML value, and raises ValueError or TypeError."""

    metavar: str
    expects: str
    parse: Callable[[Any], Any]


def _as(kind: Any) -> Callable[[Any], Any]:
    def parse(raw: Any) -> Any:
        try:
            return msgspec.convert(raw.strip() if isinstance(raw, str) else raw, kind, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(error) from None

    return parse


def _count(low: int, high: int) -> Kind:
    return Kind("N", f"a whole number from {low} to {high}", _as(Annotated[int, msgspec.Meta(ge=low, le=high)]))


def _seconds(low: float) -> Kind:
    bounded = Annotated[float, msgspec.Meta(ge=low, le=86400)]
    return Kind("SECONDS", f"a number of seconds from {low:g} to 86400", _as(bounded))


def _choice(*options: str) -> Kind:
    parse = _as(Literal[options])
    return Kind("|".join(options), f"one of {', '.join(options)}", lambda raw: parse(str(raw).lower()))


def _text(pattern: str) -> Callable[[Any], Any]:
    return _as(Annotated[str, msgspec.Meta(pattern=rf"\A(?:{pattern})\Z")])


def _several(parse: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    """A TOML list, a repeated flag or text with commas."""

    def parse_all(raw: Any) -> tuple[Any, ...]:
        items = [part for item in (raw if isinstance(raw, list) else [raw]) for part in str(item).split(",")]
        return tuple(dict.fromkeys(parse(item) for item in items))

    return parse_all


def _broker(raw: str) -> str:
    match = re.fullmatch(r"(?:\w+://)?(?:[\w.-]+|\[[\w:.%]+\])(?::(\d+))?", raw.strip())
    if not match or not 0 < int(match[1] or 9092) < 65536:
        raise ValueError(raw)
    return match[0]


def _size(raw: Any) -> int:
    match = re.fullmatch(r"(\d+) ?(?:([kmg])i?)?b?", str(raw).strip().lower())
    size = int(match[1]) << 10 * " kmg".index(match[2] or " ") if match else 0
    if not 1 << 20 <= size <= 16 << 30:
        raise ValueError(raw)
    return size


def parse_cpu_list(raw: Any) -> tuple[int, ...]:
    """The kernel's notation, such as `0-3,8`."""
    cpus: set[int] = set()
    for item in _several(_text(r"\d{1,5}(-\d{1,5})?"))(raw):
        first, _, last = item.partition("-")
        if int(last or first) < int(first):
            raise ValueError(item)
        cpus.update(range(int(first), int(last or first) + 1))
    return tuple(sorted(cpus))


TOPIC = Kind("NAME", "topic names of letters, digits, '.', '_' and '-'", _several(_text(r"[A-Za-z0-9._-]{1,249}")))
_APP = Kind("MODULE:NAME", "MODULE:NAME, such as app:app", _text(r"[\w.-]+:[\w.]+"))
_BROKERS = Kind("LIST", "HOST:PORT, or several with commas", _several(_broker))
_GROUP = Kind("ID", "a name of 1 to 255 characters", _text(r"[^\x00-\x1f]{1,255}"))
_PROCS = Kind(
    "N|auto",
    "auto or a whole number from 1 to 1024",
    lambda raw: "auto" if raw == "auto" else _count(1, 1024).parse(raw),
)
_TEMPLATE = Kind("NAME", "a topic name, in which {topic} may stand", _text(r"([A-Za-z0-9._-]|\{topic\}){1,249}"))
_SCHEME = Kind("1|2", "1 or 2", _count(1, 2).parse)
_SIZE = Kind("SIZE", "a size from 1MB to 16GB, such as 128MB", _size)
_CPUS = Kind("LIST", "a CPU list such as 0-3,8", parse_cpu_list)
_DIRECTORY = Kind("DIR", "a path", lambda raw: Path(_text(r"[^\x00]+")(raw)).expanduser())
_FILE = replace(_DIRECTORY, metavar="FILE")
SWITCH = Kind("", "true or false", _as(bool))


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
        return "--topic" if self.kind is TOPIC else "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return "KAFKASUP_" + self.name.upper()


def _setting(default: Any, kind: Kind, help: str, short: str = "") -> Any:
    parsed = None if default is None else kind.parse(default)
    return field(default=parsed, metadata={"declared": (default, kind, help, short)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    app: str = _setting("app:app", _APP, "The App, or a plain function, looked up from the current directory.")
    brokers: tuple[str, ...] = _setting("localhost:9092", _BROKERS, "Where to reach Kafka.", "-b")
    group: str = _setting(None, _GROUP, "The consumer group. Required.", "-g")
    properties: Path | None = _setting(None, _FILE, "A .properties file of client settings, as Java clients take.")
    topics: tuple[str, ...] = _setting(
        [], TOPIC, "Topics for a handler that names none. If all name theirs, only these are read.", "-t"
    )
    procs: int | Literal["auto"] = _setting(
        "auto", _PROCS, "Worker processes. auto follows the allowed CPUs and the cgroup's quota."
    )
    threads: int = _setting(4, _count(1, 4096), "Handler threads in each worker.")
    scheme: int = _setting(2, _SCHEME, "1: a consumer for each thread. 2: fetch threads feed a pool.")
    fetchers: int = _setting(1, _count(1, 3), "Fetch threads in each worker, in scheme 2.")
    order: Order = _setting(
        "key", _choice("key", "partition", "none"), "Which records run one after another, in offset order."
    )
    attempts: int = _setting(3, _count(1, 10_000), "How often a record is tried before it is given up.")
    on_failure: str = _setting(
        "dead-letter",
        _choice("dead-letter", "retry", "skip"),
        "What follows the last attempt: a dead letter, retries for ever, or a line in the log.",
    )
    dead_letter_topic: str = _setting("{topic}-dlt", _TEMPLATE, "Where dead letters go. {topic} is the record's own.")
    handler_timeout: float | None = _setting(
        None, _seconds(0.1), "The longest that one call may take. 240, or less in scheme 1 if the client needs that."
    )
    retry_backoff: float = _setting(0.1, _seconds(0.001), "The wait after a first failure. It doubles each time.")
    retry_backoff_max: float = _setting(30, _seconds(0.001), "The longest wait between two attempts.")
    drain_timeout: float = _setting(
        30, _seconds(0), "How long running handlers get to finish at a stop or a rebalance."
    )
    commit_interval: float = _setting(1, _seconds(0.01), "The time between commits.")
    buffer_bytes: int = _setting("128MB", _SIZE, "Each worker's budget for prefetched and queued records.")
    buffer_records: int = _setting(100_000, _count(1, 10_000_000), "The most records that a worker queues.")
    cpus: tuple[int, ...] = _setting([], _CPUS, "Use only these CPUs.")
    pin: bool = _setting(True, SWITCH, "Pin each worker to its share of the CPUs.")
    run_dir: Path = _setting(".kafkasup", _DIRECTORY, "Holds the control socket, member ids and crash journals.")
    log_format: str = _setting("text", _choice("text", "json"), "The form of log lines, on standard error.")
    log_level: str = _setting("info", _choice("debug", "info", "warning", "error"), "The least level logged.")
    client: dict[str, str] = field(default_factory=dict, repr=False)
    notices: tuple[str, ...] = ()
    """What the user should hear about how the settings were read."""

    @property
    def consumers(self) -> int:
        """Group members in each worker."""
        return self.threads if self.scheme == 1 else self.fetchers

    def dead_letter_topic_of(self, topic: str) -> str:
        return self.dead_letter_topic.replace("{topic}", topic)


DECLARED = {each.name: Declaration(each.name, *each.metadata["declared"]) for each in fields(Settings) if each.metadata}
