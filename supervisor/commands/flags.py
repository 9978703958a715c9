"""Gives a command the flags of the settings that it takes."""

import inspect
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from kafkasup.shared.config.agreement import disagreements, last_start
from kafkasup.shared.config.kinds import SWITCH, TOPIC
from kafkasup.shared.config.settings import DECLARED, Declaration, Settings
from kafkasup.shared.config.sources import (
    CONFIG_FILE,
    SupervisorSettings,
    find_run_dir,
    load_settings,
    require_same_supervisor,
)
from kafkasup.shared.errors import Misconfigured, Trouble
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.supervisor.commands.dev.setup import dev_dir, find_embedded, is_running, on_embedded
from kafkasup.supervisor.control import OtherVersion, ask_for_json, ask_if_running
from kafkasup.supervisor.protocol import GetSettings, GetStatus

if TYPE_CHECKING:
    from kafkasup.supervisor.hosts.desk import Desk

Command = Callable[..., None]

CONNECTION = ("app", "brokers", "group", "properties", "env_file", "run_dir")
"""Every command that works on a group or a supervisor takes these, so one set of flags serves for all."""

_COMMON = {
    "chdir": Annotated[Path | None, typer.Option("--chdir", metavar="DIR", help="Run in this directory.")],
    "client": Annotated[
        list[str] | None, typer.Option("-X", metavar="NAME=VALUE", help="A setting of the Kafka client. Repeatable.")
    ],
    "config": Annotated[
        Path | None, typer.Option("--config", metavar="FILE", help=f"The settings file. Default: {CONFIG_FILE}.")
    ],
}
_OF_BORROWERS = {
    "brokers": "Where to reach Kafka. Default: that of the supervisor or dev in this folder, or else localhost:9092.",
    "group": "The consumer group. Default: that of the supervisor in the run directory.",
    "run_dir": "Take the settings that are left out from the supervisor of this run directory.",
}
_AppArgument = Annotated[
    str | None, typer.Argument(metavar="[MODULE:NAME]", help="The same as --app.", show_default=False)
]


def with_settings(
    names: Iterable[str],
    *,
    app_is_argument: bool = True,
    may_borrow: bool = True,
    is_lazy: bool = False,
    needs_group: bool = True,
    helps: Mapping[str, str] = {},
) -> Callable[[Command], Command]:
    """The command's first parameter gets the Settings. Its others stay flags of its own.

    With `may_borrow`, a running supervisor's brokers, group and login stand in for those that are not given. So does
    the embedded cluster of a `kafkasup dev` that is running, if no brokers are set.
    With `is_lazy`, that parameter gets a function that reads the settings afresh on each call.
    `helps` is for the settings that mean something else to this command than to `start`.
    """
    chosen = list(names)
    helps = {**(_OF_BORROWERS if may_borrow and not is_lazy else {}), **helps}

    def decorate(command: Command) -> Command:
        def run(
            *, client: list[str] | None, config: Path | None, app_argument: str | None = None, **flags: Any
        ) -> None:
            _move_to(flags.pop("chdir", None))
            given = _taken(flags, chosen)
            if app_argument is not None and given.setdefault("app", app_argument) != app_argument:
                raise Misconfigured(f"Two apps are named, {app_argument} and --app {given['app']}. Give only one.")
            load = partial(load_settings, given, client or [], config, dict(os.environ), needs_group=needs_group)
            if is_lazy:
                return command(load, **flags)
            settings = _borrowing(load, find_run_dir(given, config, os.environ)) if may_borrow else load()
            return command(for_command(settings), **flags)

        annotations = {name: _annotation(DECLARED[name], helps.get(name, "")) for name in chosen}
        return _declared(run, command, annotations | ({"app_argument": _AppArgument} if app_is_argument else {}))

    return decorate


class Site(NamedTuple):
    """Where a command's flags lead: to a supervisor on this machine, or to a group anywhere."""

    given: dict[str, Any]
    client: list[str]
    config: Path | None

    @property
    def flags(self) -> str:
        """Those that lead another command to the same place. They have no login."""
        named: dict[str, Any] = {name: self.given[name] for name in ("run_dir", "env_file") if name in self.given}
        if "run_dir" in named:
            named.pop("env_file", None)
        elif self.config:
            named["config"] = self.config
        if not self.is_here:
            named |= {name: self.given[name] for name in ("brokers", "group", "properties") if name in self.given}
        return "".join(f" --{name.replace('_', '-')} {shlex.quote(str(value))}" for name, value in named.items())

    @property
    def is_here(self) -> bool:
        """A group and brokers that are both named count for more than a supervisor that happens to be in the folder."""
        if not (run_dir := self._found).is_locked("supervisor"):
            return False
        if "run_dir" in self.given or not self.given.keys() >= {"group", "brokers"}:
            return True
        named = {"group": self.given["group"], "brokers": DECLARED["brokers"].kind.parse(self.given["brokers"])}
        return not disagreements(named, last_start(run_dir.path))

    def run_dir(self) -> RunDir:
        """Raises Misconfigured if the other flags describe another supervisor."""
        run_dir, others = self._found, {name: value for name, value in self.given.items() if name != "run_dir"}
        # A file that leads to the supervisor is its own, whatever has been changed in it since.
        other_file = self.config if "run_dir" in self.given else None
        require_same_supervisor(run_dir.path, others, self.client, other_file, os.environ, _settings_of_any_version)
        return run_dir

    def desk(self, *, this_host: bool = False) -> "Desk":
        """Raises Trouble or Misconfigured."""
        from kafkasup.supervisor.commands.desks import desk_for, settings_of_supervisor

        load = partial(load_settings, self.given, self.client, self.config, dict(os.environ))
        if self.is_here or this_host:
            theirs = settings_of_supervisor(self.run_dir())
            if self.client or "properties" in self.given:
                theirs = replace(theirs, client={**theirs.client, **load(needs_group=False).client})
            return desk_for(replace(theirs, app=self.given.get("app", theirs.app)), this_host=this_host)
        if "group" not in (settings := load(_settings_of_supervisor, needs_group=False)).named:
            raise Trouble(
                f"No supervisor is running on {self._found.path}. Is --run-dir or --config right? "
                "For a group that runs elsewhere, pass -g and -b."
            )
        return desk_for(for_command(settings))

    @property
    def _found(self) -> RunDir:
        run_dir = RunDir(find_run_dir(self.given, self.config, os.environ))
        is_dev = (
            "run_dir" not in self.given and not run_dir.is_locked("supervisor") and is_running(dev_dir(run_dir.path))
        )
        return dev_dir(run_dir.path) if is_dev else run_dir


def with_site(command: Command) -> Command:
    """The command's first parameter gets a Site."""

    def run(*, client: list[str] | None, config: Path | None, **flags: Any) -> None:
        _move_to(flags.pop("chdir"))
        command(Site(_taken(flags, CONNECTION), client or [], config), **flags)

    annotations = {name: _annotation(DECLARED[name], _OF_BORROWERS.get(name, "")) for name in CONNECTION}
    return _declared(run, command, annotations)


def with_run_dir(command: Command) -> Command:
    """The command's first parameter gets the RunDir of a supervisor. Other settings only confirm which one is meant."""

    def run(*, client: list[str] | None, config: Path | None, **flags: Any) -> None:
        _move_to(flags.pop("chdir"))
        command(Site(_taken(flags, CONNECTION), client or [], config).run_dir(), **flags)

    confirms = "Optional. The command is refused if it shows that another supervisor is meant."
    annotations = {name: _annotation(DECLARED[name], confirms) for name in CONNECTION}
    annotations["run_dir"] = _annotation(DECLARED["run_dir"], "The supervisor's run directory.")
    annotations["env_file"] = _annotation(DECLARED["env_file"], "A .env file that names the run directory.")
    return _declared(run, command, annotations)


def for_command(settings: Settings) -> Settings:
    """The command's own process may import the app, so it gets the variables of `env_file` too."""
    os.environ.update(settings.variables)
    return replace(settings, is_for_command=True)


def _move_to(folder: Path | None) -> None:
    if folder is None:
        return
    if not sys.flags.safe_path and sys.path[0] == os.getcwd():
        del sys.path[0]  # Put there by `python -m`.
    try:
        os.chdir(folder)
    except OSError as error:
        raise Misconfigured(f"Cannot change to {folder}: {error.strerror}.") from None


def _borrowing(load: Callable[..., Settings], run_dir: Path) -> Settings:
    if (cluster := find_embedded(run_dir)) and "brokers" not in (own := load(needs_group=False)).named:
        return on_embedded(own, cluster)
    return load(_settings_of_supervisor)


def _taken(flags: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := flags.pop(name)) is not None}


def _declared(run: Command, command: Command, annotations: dict[str, Any]) -> Command:
    """Typer reads a command's flags from its signature."""
    own = inspect.signature(command).parameters
    parameters = list(own.values())[1:] + [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in (annotations | _COMMON).items()
        if name != "chdir" or "home" not in own  # `start` moves by itself, at each reload.
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    return run


def _settings_of_supervisor(run_dir: Path) -> SupervisorSettings | None:
    return ask_if_running(RunDir(run_dir).socket, GetSettings())


def _settings_of_any_version(run_dir: Path) -> SupervisorSettings | None:
    """Enough to tell which supervisor it is, so that `stop` works on another version with the usual flags too."""
    try:
        return _settings_of_supervisor(run_dir)
    except OtherVersion:
        status = ask_for_json(RunDir(run_dir).socket, GetStatus())
        return SupervisorSettings.without_logins(last_start(run_dir) | {"group": status["group"]})


def _annotation(setting: Declaration, text: str = "") -> Any:
    """Values come in as text, so that flags, variables and TOML all meet the same checks."""
    text = text or setting.help + (f" Default: {setting.default}." if setting.default else "")
    if setting.kind is SWITCH:
        switch = typer.Option(f"{setting.flag}/--no-{setting.flag[2:]}", help=text, show_default=False)
        return Annotated[bool | None, switch]
    option = typer.Option(*filter(None, (setting.short, setting.flag)), metavar=setting.kind.metavar, help=text)
    return Annotated[list[str] | None, option] if setting.kind is TOPIC else Annotated[str | None, option]
