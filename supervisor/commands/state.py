"""`kafkasup state get` and `list`."""

import json
import os
from datetime import datetime
from typing import Any

import msgspec

from kafkasup.shared.config.client_check import check_with_client
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Trouble
from kafkasup.shared.logs import printable, set_up_logging, text_of
from kafkasup.supervisor.commands.changelog import Changelog, Found, state_names
from kafkasup.supervisor.commands.reach import reach_cluster


def get(settings: Settings, name: str, key: str, *, as_json: bool) -> None:
    wanted = os.fsencode(key)
    found = list(_open(settings, name).entries(lambda each: each == wanted))
    if not found:
        raise Trouble(f"State {name} has nothing for key {printable(key)}.")
    for each in found:
        _print(each, as_json=as_json)


def list_entries(settings: Settings, name: str | None, *, as_json: bool) -> None:
    if name is None:
        names = state_names(settings, reach_cluster(settings))
        print(json.dumps(names) if as_json else "\n".join(names) or f"Group {printable(settings.group)} has no state.")
        return
    is_empty = True
    for each in _open(settings, name).entries():
        is_empty = False
        _print(each, as_json=as_json)
    if is_empty and not as_json:
        print(f"State {name} is empty.")


def as_object(found: Found) -> dict[str, Any]:
    """Its fields are public."""
    entry, window = found.entry, found.window
    return {
        "key": text_of(found.key),
        "partition": found.number,
        "value": msgspec.json.decode(entry.data) if entry.data else None,
        "window": window and {"start": window.start, "end": window.end},
        "timers": {} if window else entry.timers,
        "expires": entry.expires or None,
    }


def _open(settings: Settings, name: str) -> Changelog:
    set_up_logging(settings.log_format, "error", None)
    check_with_client(settings)
    return Changelog(settings, reach_cluster(settings), name)


def _print(found: Found, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(as_object(found)))
        return
    entry, window = found.entry, found.window
    words = [f"{text_of(found.key)}", text_of(entry.data) or "(no value)"]
    if window is None:
        words += [f"timer {name} at {_time(due)}" for name, due in sorted(entry.timers.items())]
    else:
        words.append(f"window from {_time(window.start)} to {_time(window.end)}")
    print(printable("  ".join([*words, *[f"expires at {_time(entry.expires)}"] * bool(entry.expires)])))


def _time(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000).astimezone().isoformat(timespec="seconds")
