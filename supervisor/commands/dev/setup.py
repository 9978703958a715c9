"""The settings that `dev` runs with, and how other commands in its folder find it."""

import contextlib
from dataclasses import replace
from pathlib import Path

import msgspec

from kafkasup.shared.config.settings import Development, Settings
from kafkasup.shared.ipc.rundir import RunDir, write_whole
from kafkasup.shared.launch import Load

_A_DAY_S = 86_400
_DRAIN_S = 0.5
"""A save must not wait for a call that hangs."""
_WITH_NO_LOGIN = "max.poll.records", "isolation.level"
"""The client settings that also hold on the embedded cluster."""


class Embedded(msgspec.Struct):
    address: str
    group: str


def dev_dir(run_dir: Path) -> RunDir:
    return RunDir(run_dir).inner("dev")


def is_running(directory: RunDir) -> bool:
    return directory.is_locked("dev")


def note_embedded(directory: RunDir, cluster: Embedded | None) -> None:
    write_whole(directory.path / "embedded.json", msgspec.json.encode(cluster))


def find_embedded(run_dir: Path) -> Embedded | None:
    if is_running(directory := dev_dir(run_dir)):
        with contextlib.suppress(FileNotFoundError):
            return msgspec.json.decode((directory.path / "embedded.json").read_bytes(), type=Embedded | None)
    return None


def on_embedded(settings: Settings, cluster: Embedded) -> Settings:
    """It takes no login, and keeps no offsets from transactions."""
    return replace(
        settings,
        brokers=(cluster.address,),
        group=cluster.group,
        run_dir=dev_dir(settings.run_dir).path,
        client={name: text for name, text in settings.client.items() if name in _WITH_NO_LOGIN},
        producer={},
        exactly_once=False,
        is_embedded=True,
    )


def dev_settings(load: Load, group: str, development: Development, cluster: Embedded | None) -> Settings:
    """For the start, and for each reload."""
    from kafkasup.shared.logs import BRIEF

    given = load().of_all_sets()
    own = on_embedded(given, cluster) if cluster else replace(given, group=group, run_dir=dev_dir(given.run_dir).path)
    return replace(
        own,
        memory_quota=None,
        cpu_quota=None,
        development=development,
        exactly_once=own.exactly_once and development.writes,
        registry=own.registry if development.writes else own.registry | {"auto.register.schemas": "false"},
        sets=(),
        procs=1,
        threads=own.threads if "threads" in own.flagged else 1,
        # A thread that is at a breakpoint cannot poll.
        scheme=2,
        fetchers=1,
        share_work=False,
        preload=False,
        pin=False,
        cpus=(),
        http=own.http if "http" in own.flagged else None,
        handler_timeout=_A_DAY_S,
        reload_timeout=_A_DAY_S,
        drain_timeout=own.drain_timeout if development.start is None else _DRAIN_S,
        log_format=BRIEF,
    )
