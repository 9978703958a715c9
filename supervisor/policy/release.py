"""A release: the folder that workers import the app from, and the settings that go with it."""

import itertools
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from kafkasup.shared.config.client_settings import consumer_config
from kafkasup.shared.config.kinds import Span
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured


@dataclass(frozen=True, eq=False)
class Release:
    folder: Path
    """With its links resolved, so that a worker that crashes comes back with the same code."""
    settings: Settings
    sets: dict[str | None, Settings]
    """By the set's name, or under None with no sets. `procs` is a number or a range."""
    kafkasup_version: str
    number: int = field(default_factory=itertools.count(1).__next__, kw_only=True)


class Reload(msgspec.Struct):
    """How far the move to a new release has come. `kafkasup reload` reads it."""

    replaced: list[int] = []
    is_over: bool = False
    error: str = ""
    detail: str = ""
    progress: list[str] = []
    """What it waits for, and what old workers are finishing."""
    cut_off: int = 0
    obstacle: str = ""
    """What the new workers are waiting for, as the old ones were."""

    @property
    def outcome(self) -> str:
        waiting = self.obstacle and f"new workers are not at work yet, and keep trying. {self.obstacle}"
        if not self.cut_off:
            return f"Reloaded, but the {waiting}" if waiting else "Reloaded."
        calls = "1 call was" if self.cut_off == 1 else f"{self.cut_off} calls were"
        return (
            f"Reloaded, but {calls} still running and had to be cut off. "
            f"The new workers run those records again.{waiting and f' The {waiting}'}"
        )


def fewest(procs: int | Span | str) -> int:
    """What a planned set starts with."""
    return procs.low if isinstance(procs, Span) else int(procs)


def check_successor(old: Release, new: Release) -> None:
    """Raises Misconfigured unless workers of the two can run side by side."""
    before, after = _fixed(old), _fixed(new)
    if changed := [name for name in before if before[name] != after[name]]:
        raise Misconfigured(f"It takes a restart to change {' and '.join(changed)}.")


def _fixed(release: Release) -> dict[str, object]:
    settings, client = release.settings, consumer_config(release.settings)
    return {
        **{name: getattr(settings, name) for name in ("group", "brokers", "run_dir", "http", "cpus", "pin")},
        **{name: client.get(name) for name in ("partition.assignment.strategy", "group.protocol")},
        "the names of the sets": set(release.sets),
        "the version of kafkasup": release.kafkasup_version,
    }
