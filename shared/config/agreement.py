"""Whether a command's settings are those of the supervisor whose run directory it was given."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from kafkasup.shared.config.settings import DECLARED, Settings
from kafkasup.shared.config.topic_names import is_pattern
from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.ipc.rundir import write_whole

_LAST_START = "last-start.json"


def lent_values(settings: Settings, topics: Iterable[str]) -> dict[str, Any]:
    """The settings that a command may take from a supervisor. None of them is a secret."""
    names = "app", "brokers", "group", "dead_letter_topic", "exactly_once", "rate_limit", "partition_rate_limit"
    return {name: value for name in names if (value := getattr(settings, name))} | {"topics": sorted(topics)}


def note_start(settings: Settings, topics: Iterable[str] = ()) -> None:
    """So that a command can still work on the run directory's group once the supervisor has stopped."""
    noted = {"version": 2} | lent_values(settings, topics or settings.of_all_sets().topics)
    with contextlib.suppress(OSError):  # A full disk is no reason not to start.
        write_whole(settings.run_dir / _LAST_START, json.dumps(noted).encode())


def last_start(run_dir: Path) -> dict[str, Any]:
    """The `lent_values` of the supervisor that ran there last. Version 1 has only the group and the brokers."""
    try:
        noted = json.loads((run_dir / _LAST_START).read_bytes())
        return {name: noted[name] for name in DECLARED if name in noted}
    except (OSError, ValueError, TypeError):
        return {}


def disagreements(given: Mapping[str, Any], of_supervisor: Mapping[str, Any]) -> list[str]:
    """The names of the settings that both have, and differently."""
    names = "group", "brokers", "app", "dead_letter_topic", "topics"
    return [
        name
        for name in names
        if given.get(name) and of_supervisor.get(name) and not _agree(name, given[name], of_supervisor[name])
    ]


def conflict(name: str, given: Any, source: str, theirs: Any, run_dir: Path, remedy: str) -> Misconfigured:
    shown = [value if isinstance(value, str) else ",".join(value) for value in (theirs, given)]
    return Misconfigured(
        f"The supervisor of {run_dir} has {name} {shown[0]}, but {source} says {shown[1]}. Nothing was done. "
        f"If you mean that supervisor, pass {DECLARED[name].flag} {shown[0]}. {remedy}"
    )


def _agree(name: str, given: Any, theirs: Any) -> bool:
    if name == "brokers":  # Any one broker leads to the whole cluster.
        return not set(map(_address, given)).isdisjoint(map(_address, theirs))
    if name == "topics":  # A host may read only some of them.
        return any(is_pattern(each) or each in theirs for each in given)
    return bool(given == theirs)


def _address(broker: str) -> str:
    address = broker.rpartition("://")[2].lower()
    host, _, port = address.rpartition(":") if ":" in address.rpartition("]")[2] else (address, "", "9092")
    return f"{'localhost' if host in ('127.0.0.1', '[::1]') else host}:{port}"
