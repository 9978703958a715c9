"""Reads settings. A flag beats a KAFKASUP_* variable, which beats the TOML file."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from kafkasup.shared.client_settings import check_client_settings
from kafkasup.shared.errors import Misconfigured, nearest
from kafkasup.shared.settings import DECLARED, Settings

CONFIG_FILE = Path("kafkasup.toml")
_CONFIG_VARIABLE = "KAFKASUP_CONFIG"
_CLIENT_PREFIX = "KAFKASUP_CLIENT_"


def load_settings(
    flags: Mapping[str, Any], client_flags: Sequence[str], config: Path | None, environ: Mapping[str, str]
) -> Settings:
    """All that `start` needs, checked. Raises Misconfigured."""
    values, client = _layered(flags, config, environ)
    for item in client_flags:
        name, equals, value = item.partition("=")
        if not equals:
            raise Misconfigured("-X takes a client setting as NAME=VALUE, such as -X session.timeout.ms=10000.")
        client[name.strip()] = value
    settings = Settings(**values, client={name: _filled(name, text, environ) for name, text in client.items()})
    if not settings.group:
        raise Misconfigured(
            f"group is not set. Pass --group, set KAFKASUP_GROUP or put it in {CONFIG_FILE}, "
            "which `kafkasup init` writes."
        )
    if not settings.brokers:
        raise Misconfigured("brokers is empty. Name at least one, as HOST:PORT.")
    if settings.scheme == 1 and settings.fetchers > 1:
        raise Misconfigured("fetchers applies to scheme 2. In scheme 1 every thread fetches for itself.")
    if settings.cpus and not settings.pin:
        raise Misconfigured("cpus is set but pin is off, so nothing would hold workers to those CPUs.")
    check_client_settings(settings)
    return settings


def find_run_dir(flag: str | None, config: Path | None, environ: Mapping[str, str]) -> Path:
    """For commands that talk to a running supervisor: they need no group and no secret."""
    if flag is not None:
        return Path(flag).expanduser()
    return Settings(**_layered({}, config, environ)[0]).run_dir


def _layered(
    flags: Mapping[str, Any], config: Path | None, environ: Mapping[str, str]
) -> tuple[dict[str, Any], dict[str, str]]:
    if config is None and environ.get(_CONFIG_VARIABLE):
        config = Path(environ[_CONFIG_VARIABLE])
    values, client = _from_file(config or CONFIG_FILE) if config or CONFIG_FILE.exists() else ({}, {})
    by_variable = {each.variable: name for name, each in DECLARED.items()}
    for variable, text in environ.items():
        if variable in by_variable:
            if text:
                values[by_variable[variable]] = _parsed(by_variable[variable], text, variable)
        elif variable.startswith(_CLIENT_PREFIX):
            client[variable.removeprefix(_CLIENT_PREFIX).lower().replace("_", ".")] = text
        # Only a near miss is refused: Kubernetes makes such names as KAFKASUP_SERVICE_HOST by itself.
        elif variable.startswith("KAFKASUP_") and nearest(variable[9:].lower(), DECLARED, cutoff=0.8):
            raise Misconfigured(f"{variable} is not a setting.{nearest(variable, by_variable)}")
    for name, raw in flags.items():
        values[name] = _parsed(name, raw, "the command line" if name == "app" else DECLARED[name].flag)
    return values, client


def _from_file(path: Path) -> tuple[dict[str, Any], dict[str, str]]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise Misconfigured(f"Cannot read {path} as TOML in UTF-8: {error}") from None
    client = table.pop("client", {})
    if not isinstance(client, dict):
        raise Misconfigured(f"client in {path} must be a table: a [client] line with settings under it.")
    values = {}
    for key, raw in table.items():
        name = "topics" if key == "topic" else key.replace("-", "_")
        if name not in DECLARED:
            dotted = "." in key or isinstance(raw, dict)
            hint = " The client's settings go under [client]." if dotted else nearest(name, DECLARED)
            raise Misconfigured(f"{key!r} in {path} is not a setting.{hint}")
        if name in values:
            raise Misconfigured(f"{name} is set twice in {path}, once as {key!r}.")
        values[name] = _parsed(name, raw, str(path))
    # Anchored to the file, so that `status --config` finds the same place from any directory.
    values["run_dir"] = path.parent / values.get("run_dir", Settings.run_dir)
    return values, dict(_flattened(client))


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
