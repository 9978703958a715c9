"""The command line. Heavy imports wait until a command needs them."""

import inspect
import json
import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from kafkasup.shared.errors import EXIT_MISCONFIGURED, Misconfigured
from kafkasup.shared.settings import DECLARED, SWITCH, TOPIC, Declaration
from kafkasup.shared.sources import CONFIG_FILE, find_run_dir, load_settings
from kafkasup.supervisor.signals import HANDLED

_EXIT_USAGE = 2

cli = typer.Typer(
    help="Run a Kafka handler on every core.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help=f"The settings file. Default: {CONFIG_FILE}.")
]
RunDirOption = Annotated[str | None, typer.Option("--run-dir", metavar="DIR", help="The supervisor's run directory.")]
ClientOption = Annotated[
    list[str] | None,
    typer.Option("-X", metavar="NAME=VALUE", help="A setting of the Kafka client. Repeatable."),
]


def start(*, client: ClientOption = None, config: ConfigOption = None, **flags: Any) -> None:
    """Start the workers and keep them running."""
    from kafkasup.shared.logs import set_up_logging
    from kafkasup.supervisor.parent import Parent

    given = {name: value for name, value in flags.items() if value is not None}
    settings = load_settings(given, client or [], config, os.environ)
    set_up_logging(settings.log_format, settings.log_level, None)
    raise typer.Exit(Parent(settings).run())


def _parameter(setting: Declaration) -> inspect.Parameter:
    """Values come in as text, so that flags, variables and TOML all meet the same checks."""
    text = setting.help + (f" Default: {setting.default}." if setting.default else "")
    annotation: Any
    if setting.name == "app":
        annotation = Annotated[str | None, typer.Argument(metavar="MODULE:NAME", help=text, show_default=False)]
    elif setting.kind is SWITCH:
        switch = typer.Option(f"{setting.flag}/--no-{setting.flag[2:]}", help=text, show_default=False)
        annotation = Annotated[bool | None, switch]
    else:
        option = typer.Option(*filter(None, (setting.short, setting.flag)), metavar=setting.kind.metavar, help=text)
        annotation = Annotated[list[str] | None, option] if setting.kind is TOPIC else Annotated[str | None, option]
    return inspect.Parameter(setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


_parameters = [*map(_parameter, DECLARED.values()), *list(inspect.signature(start).parameters.values())[:-1]]
start.__signature__ = inspect.Signature(_parameters)  # type: ignore[attr-defined]
start.__annotations__ = {parameter.name: parameter.annotation for parameter in _parameters}
cli.command()(start)


@cli.command()
def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    run_dir: RunDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Show each worker of a running supervisor."""
    reply = _ask(run_dir, config, "status")
    if as_json:
        print(json.dumps(reply, indent=2))
    else:
        from kafkasup.supervisor.status_table import print_status

        print_status(reply)


@cli.command()
def stop(run_dir: RunDirOption = None, config: ConfigOption = None) -> None:
    """Drain, commit and leave the group, and wait until the supervisor has ended."""
    _ask(run_dir, config, "stop", wait_for_exit=True)
    print("Stopped.")


@cli.command()
def init() -> None:
    """Write a first app.py and kafkasup.toml here. A file that exists is left alone."""
    from kafkasup.supervisor.scaffold import APP, config_text

    for path, text in ((Path("app.py"), APP), (CONFIG_FILE, config_text())):
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
            print(f"Wrote {path}.")
        except FileExistsError:
            print(f"Kept {path}, which exists.")
        except OSError as error:
            _fail(f"Cannot write {path}: {error}", 1)
    print(f"Name your topic in app.py and your brokers in {CONFIG_FILE}, then run: kafkasup start")


def _ask(run_dir: str | None, config: Path | None, command: str, *, wait_for_exit: bool = False) -> dict[str, Any]:
    from kafkasup.shared.rundir import RunDir
    from kafkasup.supervisor.control import NotRunning, ask

    try:
        socket = RunDir(find_run_dir(run_dir, config, os.environ)).socket
        return ask(socket, {"command": command}, wait_for_exit=wait_for_exit)
    except NotRunning as error:
        _fail(str(error), 1)


def _fail(message: str, code: int) -> NoReturn:
    from kafkasup.shared.logs import printable

    print(f"kafkasup: {printable(message)}", file=sys.stderr)
    sys.exit(code)


def main() -> None:
    is_start = sys.argv[1:2] == ["start"]
    if is_start:
        # Held back until the parent's loop can act on them.
        signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED)
    try:
        cli(prog_name="kafkasup")
    except Misconfigured as error:
        _fail(str(error), EXIT_MISCONFIGURED)
    except SystemExit as ending:
        # A misspelled flag is a wrong setting like any other, and no reason for systemd to try again.
        sys.exit(EXIT_MISCONFIGURED if is_start and ending.code == _EXIT_USAGE else ending.code)
