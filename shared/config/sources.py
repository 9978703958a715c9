"""Reads settings. A flag beats a KAFKASUP_* variable, which beats the TOML file, and that a .properties file.

The variables are those of the environment, and behind them those of `env_file`.
"""

import contextlib
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from kafkasup.shared.config.agreement import conflict, disagreements, last_start
from kafkasup.shared.config.client_settings import check_client_settings
from kafkasup.shared.config.env_file import read_env_file
from kafkasup.shared.config.java_names import translate
from kafkasup.shared.config.producer_settings import check_producer_settings, translate_producer
from kafkasup.shared.config.registry_settings import take_registry, with_inherited_login
from kafkasup.shared.config.settings import DECLARED, PER_SET, Settings, TopicSet
from kafkasup.shared.config.topic_names import matches
from kafkasup.shared.errors import Misconfigured, nearest

CONFIG_FILE = Path("kafkasup.toml")
_CONFIG_VARIABLE = "KAFKASUP_CONFIG"
_USUAL_ENV_FILE = Path(".env")
_BY_VARIABLE = {each.variable: name for name, each in DECLARED.items()}
_CLIENT_PREFIX, PRODUCER_PREFIX = "KAFKASUP_CLIENT_", "KAFKASUP_PRODUCER_"
_SERVICE_VARIABLE = re.compile(r"KAFKASUP_PRODUCER_(SERVICE_|PORT).*")
"""Kubernetes makes these for a service called kafkasup-producer."""
EXACTLY_ONCE_INTERVAL_S = 0.1
"""Readers see no output before its commit."""


class _Layer(NamedTuple):
    """What one place says."""

    source: str
    values: dict[str, Any]
    client: dict[str, str]
    producer: Mapping[str, str] = {}


class SupervisorSettings(msgspec.Struct):
    """What a running supervisor tells a command of its own settings."""

    values: dict[str, Any]
    client: dict[str, str]
    producer: dict[str, str]
    registry: dict[str, str]

    @classmethod
    def without_logins(cls, values: dict[str, Any]) -> "SupervisorSettings":
        """For one that cannot be asked."""
        return cls(values, {}, {}, {})


AskSupervisor = Callable[[Path], SupervisorSettings | None]
"""Gives the settings of the supervisor that is running in a run directory, if one is."""


def load_settings(
    flags: Mapping[str, Any],
    client_flags: Sequence[str],
    config: Path | None,
    environ: Mapping[str, str],
    of_supervisor: AskSupervisor | None = None,
    *,
    needs_group: bool = True,
) -> Settings:
    """All that `start` needs, checked. Raises Misconfigured.

    With `of_supervisor`, a supervisor supplies what no place names, if the command is meant for it.
    """
    from_flags = _from_flags(flags, client_flags)
    variables = _from_env_file(from_flags.values.get("env_file"), config, environ)
    environ = {**variables, **environ}
    layers = _with_properties([_from_toml(config, environ), _from_variables(environ), from_flags], environ)
    values = {name: value for layer in layers for name, value in layer.values.items()}
    given = _client_of(layers)
    registry = take_registry(given)
    client, notices = translate(given)
    written = {name: text for layer in layers for name, text in layer.producer.items()}
    producer = translate_producer({name: _filled(name, text, environ) for name, text in written.items()}, notices)
    if of_supervisor and (running := _meant_supervisor(layers, values, of_supervisor)):
        # The file's sets say which topics there are.
        borrowed = {name: raw for name, raw in running.values.items() if name != "topics" or not values.get("sets")}
        values = {name: _parsed(name, raw, "the supervisor") for name, raw in borrowed.items()} | values
        client, producer = running.client | client, running.producer | producer
        # Its login is not for a registry that the command names by itself.
        if registry.get("url") in (None, running.registry.get("url")):
            registry = running.registry | registry
    if values.get("sets") and any("topics" in layer.values for layer in layers[-2:]):
        values["sets"] = ()
        notices.append("topics is set outside the settings file, so the file's sets are not used.")
    if "env_file" not in values:
        notices += _unread_env_file(environ)
    if values.get("exactly_once"):
        values.setdefault("commit_interval", EXACTLY_ONCE_INTERVAL_S)
    registry = with_inherited_login(registry, client)
    named = frozenset(values)
    if not needs_group:
        values.setdefault("group", "kafkasup")  # The client wants a name, even to join nothing.
    settings = Settings(
        **values,
        client=client,
        producer=producer,
        registry=registry,
        variables=variables,
        notices=tuple(notices),
        named=named,
        flagged=frozenset(layers[-1].values),
    )
    if not settings.group:
        raise Misconfigured(
            f"group is not set. Pass --group, set KAFKASUP_GROUP or put it in {CONFIG_FILE}, "
            "which `kafkasup init` writes."
        )
    if not settings.brokers:
        raise Misconfigured("brokers is empty. Name at least one, as HOST:PORT.")
    if settings.cpus and not settings.pin:
        raise Misconfigured("cpus has no effect while pin is off. Remove one of the two settings.")
    if settings.sets and all(each.topics for each in settings.sets):
        in_sets = [term for each in settings.sets for term in each.topics]
        for term in settings.topics:
            if term not in in_sets and not matches(in_sets, term):
                raise Misconfigured(f"No set reads topic {term}. Name it in one, or add a set with no topics.")
    for own in settings.of_each_set():
        if not own.has_pool and own.fetchers > 1:
            raise Misconfigured("fetchers applies only to the pool scheme. Remove it, or use --scheme pool.")
        if own.max_memory and own.memory_quota and own.max_memory >= own.memory_quota:
            raise Misconfigured("max_memory must be below memory_quota, at which the kernel kills the worker.")
        check_client_settings(own)
    check_producer_settings(settings)
    return settings


def find_run_dir(flags: Mapping[str, Any], config: Path | None, environ: Mapping[str, str]) -> Path:
    """For commands that talk to a running supervisor: they need no group and no secret."""
    if "run_dir" in flags:
        return Path(flags["run_dir"]).expanduser()
    environ = {**_from_env_file(_from_flags(flags, []).values.get("env_file"), config, environ), **environ}
    return Settings(**_from_toml(config, environ).values | _from_variables(environ).values).run_dir


def refuse_late_settings(settings: Settings, before: Mapping[str, str], after: Mapping[str, str]) -> None:
    """Raises Misconfigured if the import of the app has put a setting into the environment, where it has no effect."""
    late = {name for name, text in after.items() if text != before.get(name) and _is_setting(name, text)}
    late -= {name for name in late if _changes_nothing(settings, name, after[name])}
    if late and settings.env_file:  # It may have been edited since. The next reload takes that up.
        late -= read_env_file(settings.env_file, {}).keys()
    if late:
        raise Misconfigured(
            f"The import of {settings.app} sets {', '.join(sorted(late))}, but kafkasup has read its settings before "
            f'that. If the app loads a .env file, pass --env-file .env, or put env_file = ".env" in {CONFIG_FILE}. '
            "Otherwise give each as a flag, or in that settings file."
        )


def _is_setting(variable: str, text: str) -> bool:
    is_of_client = variable.startswith((_CLIENT_PREFIX, PRODUCER_PREFIX)) and not _SERVICE_VARIABLE.fullmatch(variable)
    return is_of_client or (bool(text) and variable in (*_BY_VARIABLE, _CONFIG_VARIABLE))


def _changes_nothing(settings: Settings, variable: str, text: str) -> bool:
    name = _BY_VARIABLE.get(variable)
    return name is not None and (name in settings.flagged or _parsed(name, text, variable) == getattr(settings, name))


def _from_env_file(flagged: Path | None, config: Path | None, environ: Mapping[str, str]) -> dict[str, str]:
    path = flagged or _from_variables(environ).values.get("env_file")
    if path is not None:
        return read_env_file(path, environ)
    if (path := _from_toml(config, environ).values.get("env_file")) is None:
        return {}
    if (variables := read_env_file(path, environ)).get(_CONFIG_VARIABLE):
        raise Misconfigured(f"{path} sets {_CONFIG_VARIABLE}, but is itself named in a settings file. Pass --env-file.")
    return variables


def _unread_env_file(environ: Mapping[str, str]) -> Iterator[str]:
    """Some libraries read it for the app and leave the environment alone, so `refuse_late_settings` sees nothing."""
    with contextlib.suppress(Misconfigured):
        variables = read_env_file(_USUAL_ENV_FILE, environ) if _USUAL_ENV_FILE.is_file() else {}
        if names := [name for name, text in variables.items() if _is_setting(name, text)]:
            yield f"{_USUAL_ENV_FILE} sets {', '.join(names)}, but kafkasup reads that file only with --env-file."


def require_same_supervisor(
    run_dir: Path,
    flags: Mapping[str, Any],
    client_flags: Sequence[str],
    config: Path | None,
    environ: Mapping[str, str],
    of_supervisor: AskSupervisor,
) -> None:
    """For those commands too. Raises Misconfigured if their command line describes another supervisor."""
    layers = [*([_from_toml(config, environ)] if config else []), _from_flags(flags, client_flags)]
    if "properties" in flags:
        layers.insert(0, _from_properties(layers[-1].values["properties"]))
    # No secret is read: whoever runs the command may not be able to.
    for layer in layers:
        plain = {name: text for name, text in layer.client.items() if not text.startswith("${")}
        layer.values.update(_lifted(plain, layer.source) | layer.values)
    values = {name: value for layer in layers for name, value in layer.values.items()}
    if values and (running := of_supervisor(run_dir)):
        for name in disagreements(values, running.values):
            source = layers[_rank(layers, name)].source
            # A reload is how a supervisor gets what has changed in its file, apart from these two.
            if name in ("group", "brokers") or name in flags:
                remedy = "For another one, give its --run-dir."
                raise conflict(name, values[name], source, running.values[name], run_dir, remedy)


def _meant_supervisor(
    layers: list[_Layer], values: dict[str, Any], of_supervisor: AskSupervisor
) -> SupervisorSettings | None:
    """A command is meant for the one whose run directory it was given, and for that of its folder if it names no other.

    Raises Misconfigured if its other settings disagree with a run directory that it was given.
    """
    run_dir, dir_rank, flag_rank = values.get("run_dir", Settings.run_dir), _rank(layers, "run_dir"), len(layers) - 1
    if dir_rank < flag_rank - 1:
        return None if values.keys() & {"group", "brokers"} else of_supervisor(run_dir)
    running = of_supervisor(run_dir)
    theirs = running.values if running else last_start(run_dir)
    if not running and "group" in values:  # Its own settings are at hand, and may have changed since.
        theirs = {name: theirs[name] for name in theirs.keys() & {"group", "brokers"}}
    for name in disagreements(values, theirs):
        rank = _rank(layers, name)
        if name not in ("group", "brokers"):
            if rank >= dir_rank:
                continue  # Chosen on purpose, as to replay with a mended app.
        elif rank > dir_rank or (rank == dir_rank and not running):
            return None  # A flag beats KAFKASUP_RUN_DIR, and a directory that is free may serve another group.
        how = "leave out --run-dir" if dir_rank == flag_rank else "unset KAFKASUP_RUN_DIR"
        raise conflict(name, values[name], layers[rank].source, theirs[name], run_dir, f"If you do not, {how}.")
    return running or SupervisorSettings.without_logins(theirs)


def _rank(layers: list[_Layer], name: str) -> int:
    """Of the highest place that names it, or -1."""
    return max((rank for rank, layer in enumerate(layers) if name in layer.values), default=-1)


def _with_properties(layers: list[_Layer], environ: Mapping[str, str]) -> list[_Layer]:
    """Adds the .properties file that they name, reads secrets, and moves our own settings out of the client's."""
    if (rank := _rank(layers, "properties")) >= 0:
        layers = [_from_properties(layers[rank].values["properties"]), *layers]
    complete = []
    for source, values, written, producer in layers:
        client = {name: _filled(name, text, environ) for name, text in written.items()}
        complete.append(_Layer(source, _lifted(client, source) | values, client, producer))
    return complete


def _client_of(layers: list[_Layer]) -> dict[str, str]:
    given: dict[str, str] = {}
    for layer in layers:
        # In order of rank, so that a setting keeps its rank under either of its names.
        given = {name: text for name, text in given.items() if name not in layer.client} | layer.client
    return given


def _from_flags(flags: Mapping[str, Any], client_flags: Sequence[str]) -> _Layer:
    if not all("=" in item for item in client_flags):
        raise Misconfigured("-X takes a client setting as NAME=VALUE, such as -X session.timeout.ms=10000.")
    values = {
        name: _parsed(name, raw, "the command line" if name == "app" else DECLARED[name].flag)
        for name, raw in flags.items()
    }
    client = {item.partition("=")[0].strip(): item.partition("=")[2] for item in client_flags}
    return _Layer("the command line", values, client)


def _from_variables(environ: Mapping[str, str]) -> _Layer:
    layer = _Layer("a KAFKASUP_* variable", {}, {}, producer := dict[str, str]())
    for variable, text in environ.items():
        if variable in _BY_VARIABLE:
            if text:
                layer.values[_BY_VARIABLE[variable]] = _parsed(_BY_VARIABLE[variable], text, variable)
        elif variable.startswith(_CLIENT_PREFIX):
            layer.client[variable.removeprefix(_CLIENT_PREFIX).lower().replace("_", ".")] = text
        elif variable.startswith(PRODUCER_PREFIX) and not _SERVICE_VARIABLE.fullmatch(variable):
            producer[variable.removeprefix(PRODUCER_PREFIX).lower().replace("_", ".")] = text
        # Only a near miss is refused: Kubernetes makes such names as KAFKASUP_SERVICE_HOST by itself.
        elif variable.startswith("KAFKASUP_") and nearest(variable[9:].lower(), DECLARED, cutoff=0.8):
            raise Misconfigured(f"{variable} is not a setting.{nearest(variable, _BY_VARIABLE)}")
    return layer


def _from_properties(path: Path) -> _Layer:
    import javaproperties

    try:
        pairs = javaproperties.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise Misconfigured(f"Cannot read {path} as a .properties file in UTF-8: {error}") from None
    # Java's clients trim values too.
    return _Layer(str(path), {}, {name: value.strip() for name, value in pairs.items()})


def _from_toml(config: Path | None, environ: Mapping[str, str]) -> _Layer:
    named = config or environ.get(_CONFIG_VARIABLE)
    path = Path(named or CONFIG_FILE)
    if not (named or path.exists()):
        return _Layer("", {}, {})
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        hint = " A .properties file goes in --properties." if path.suffix == ".properties" else ""
        raise Misconfigured(f"Cannot read {path} as TOML in UTF-8: {error}.{hint}") from None
    client, producer = (_client_table(table, name, path) for name in ("client", "producer"))
    sets = _sets(table.pop("sets", {}), path)
    values = _from_table(table, str(path))
    values["sets"] = sets
    # Anchored to the file, so that `status --config` finds the same place from any directory.
    values["run_dir"] = path.parent / values.get("run_dir", Settings.run_dir)
    for name in values.keys() & {"properties", "env_file"}:
        values[name] = path.parent / values[name]
    return _Layer(str(path), values, client, producer)


def _client_table(table: dict[str, Any], name: str, path: Path) -> dict[str, str]:
    if not isinstance(own := table.pop(name, {}), dict):
        raise Misconfigured(f"{name} in {path} must be a table: a [{name}] line with settings under it.")
    return dict(_flattened(own))


def _from_table(table: dict[str, Any], source: str) -> dict[str, Any]:
    values = {}
    for key, raw in table.items():
        name = "topics" if key == "topic" else key.replace("-", "_")
        if name not in DECLARED:
            dotted = "." in key or isinstance(raw, dict)
            hint = " The client's settings go under [client]." if dotted else ""
            raise Misconfigured(
                f"{key!r} in {source} is not a setting.{nearest(name, [*DECLARED, 'sets', 'producer']) or hint}"
            )
        if name in values:
            raise Misconfigured(f"{name} is set twice in {source}, once as {key!r}. Remove one.")
        values[name] = _parsed(name, raw, source)
    return values


def _sets(tables: Any, path: Path) -> tuple[TopicSet, ...]:
    if not isinstance(tables, dict) or not all(isinstance(each, dict) for each in tables.values()):
        raise Misconfigured(f"sets in {path} must be tables: a [sets.NAME] line for each, with settings under it.")
    sets = []
    owners: dict[str, str] = {}
    for name, table in tables.items():
        values = _from_table(table, source := f"[sets.{name}] of {path}")
        if shared := [each for each in values if each not in PER_SET]:
            raise Misconfigured(f"{shared[0]} applies to the whole host. Move it from {source} to the top of the file.")
        sets.append(TopicSet(name, values.pop("topics", ()), values))
        for topic in sets[-1].topics or ("the topics that no set names",):
            if owners.setdefault(topic, name) != name:
                raise Misconfigured(f"Sets {owners[topic]} and {name} in {path} would both read {topic}. Choose one.")
    return tuple(sets)


def _lifted(client: dict[str, str], source: str) -> dict[str, Any]:
    """Takes out the client settings that are settings of ours under another name."""
    ours = {"metadata.broker.list": "brokers", "bootstrap.servers": "brokers", "group.id": "group"}
    values = {
        ours[name]: _parsed(ours[name], client.pop(name), f"{name} in {source}") for name in ours if name in client
    }
    if (text := client.pop("auto.commit.interval.ms", None)) is not None:
        seconds = int(text) / 1000 if text.isdecimal() else text
        values["commit_interval"] = _parsed("commit_interval", seconds, f"auto.commit.interval.ms in {source}")
    return values


def _parsed(name: str, raw: Any, source: str) -> Any:
    kind = DECLARED[name].kind
    try:
        return kind.parse(raw)
    except (TypeError, ValueError):
        hint = nearest(str(raw), kind.metavar.split("|")) if "|" in kind.metavar else ""
        raise Misconfigured(f"{name} (from {source}) must be {kind.expects}, not {raw!r}.{hint}") from None


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """TOML reads an unquoted `session.timeout.ms` as tables within tables."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield prefix + key, ",".join(map(str, value))
        else:
            yield prefix + key, str(value).lower() if isinstance(value, bool) else str(value)


def _filled(name: str, text: str, environ: Mapping[str, str]) -> str:
    """A client value, with `${file:PATH}` or `${env:NAME}` replaced by the secret that it names."""
    match = re.fullmatch(r"\$\{(file|env):(.+)\}", text)
    if not match:
        return text
    if match[1] == "env":
        if match[2] not in environ:
            raise Misconfigured(f"Client setting {name} names the variable {match[2]}, which is not set.")
        return environ[match[2]]
    try:
        return Path(match[2]).read_text(encoding="utf-8-sig").rstrip("\n")
    except (OSError, ValueError) as error:
        raise Misconfigured(f"Client setting {name} names a file that cannot be read: {error}") from None
