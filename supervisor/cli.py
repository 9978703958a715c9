"""The command line. Heavy imports wait until a command needs them."""

import json
import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from kafkasup.shared.errors import EXIT_MISCONFIGURED, Misconfigured, Trouble
from kafkasup.shared.settings import DECLARED, Settings
from kafkasup.shared.sources import CONFIG_FILE, find_run_dir
from kafkasup.supervisor.flags import ConfigOption, with_settings
from kafkasup.supervisor.signals import HANDLED

_EXIT_USAGE = 2

cli = typer.Typer(
    help="Run a Kafka handler on every core.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

dlq = typer.Typer(help="Look at the group's dead letters, and run them again.", no_args_is_help=True)
cli.add_typer(dlq, name="dlq")

RunDirOption = Annotated[str | None, typer.Option("--run-dir", metavar="DIR", help="The supervisor's run directory.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
SinceOption = Annotated[
    str | None, typer.Option("--since", metavar="TIME", help="Written at or after this ISO time, or one such as -2h.")
]
UntilOption = Annotated[str | None, typer.Option("--until", metavar="TIME", help="Written before this time.")]
ErrorOption = Annotated[
    str | None, typer.Option("--error", metavar="TEXT", help="With this in the exception's class or message.")
]
KeyOption = Annotated[str | None, typer.Option("--key", metavar="KEY", help="With exactly this key.")]
PartitionsOption = Annotated[
    list[str] | None, typer.Option("-p", "--partition", metavar="LIST", help="Only these partitions, such as 0-3,8.")
]
_ID_HELP = "A letter's id, TOPIC:PARTITION:OFFSET."
_GROUP_SETTINGS = ("app", "brokers", "group", "properties", "topics", "dead_letter_topic", "run_dir")


@cli.command()
@with_settings(DECLARED, may_borrow=False)
def start(settings: Settings) -> None:
    """Start the workers and keep them running."""
    from kafkasup.shared.logs import set_up_logging
    from kafkasup.supervisor.parent import Parent

    set_up_logging(settings.log_format, settings.log_level, None)
    raise typer.Exit(Parent(settings).run())


@cli.command()
def status(
    as_json: JsonOption = False,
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
@with_settings(_GROUP_SETTINGS, app_is_argument=False)
def seek(
    settings: Settings,
    to: Annotated[
        str, typer.Option("--to", metavar="TARGET", help="earliest, latest, an offset, an ISO time, or such as -2h.")
    ],
    partitions: PartitionsOption = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Move the group's offsets, while it runs here or is stopped everywhere."""
    from kafkasup.supervisor.seek import seek

    seek(settings, to, partitions or [], lambda: yes or typer.confirm("Go ahead?"))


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


@dlq.command("list")
@with_settings(_GROUP_SETTINGS)
def list_(
    settings: Settings,
    since: SinceOption = None,
    until: UntilOption = None,
    error: ErrorOption = None,
    key: KeyOption = None,
    as_json: JsonOption = False,
) -> None:
    """List dead letters, oldest first."""
    from kafkasup.supervisor.dlq import list_letters, select

    list_letters(settings, select(None, since, until, error, key), as_json=as_json)


@dlq.command()
@with_settings(_GROUP_SETTINGS, app_is_argument=False)
def show(
    settings: Settings,
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID", help=_ID_HELP, show_default=False)] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    error: ErrorOption = None,
    key: KeyOption = None,
) -> None:
    """Print dead letters whole, with their values and tracebacks."""
    from kafkasup.supervisor.dlq import select, show_letters

    show_letters(settings, select(ids, since, until, error, key))


@dlq.command()
@with_settings(_GROUP_SETTINGS)
def replay(
    settings: Settings,
    ids: Annotated[list[str] | None, typer.Option("--id", metavar="ID", help=_ID_HELP + " Repeatable.")] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    error: ErrorOption = None,
    key: KeyOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would run.")] = False,
) -> None:
    """Run the app's handler on dead letters that have not been replayed yet."""
    from kafkasup.supervisor.dlq import replay_letters, select

    raise typer.Exit(0 if replay_letters(settings, select(ids, since, until, error, key), dry_run=dry_run) else 1)


def _ask(run_dir: str | None, config: Path | None, command: str, *, wait_for_exit: bool = False) -> dict[str, Any]:
    from kafkasup.shared.rundir import RunDir
    from kafkasup.supervisor.control import ask

    socket = RunDir(find_run_dir(run_dir, config, os.environ)).socket
    return ask(socket, {"command": command}, wait_for_exit=wait_for_exit)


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
    except Trouble as error:
        _fail(str(error), 1)
    except SystemExit as ending:
        # A misspelled flag is a wrong setting like any other, and no reason for systemd to try again.
        sys.exit(EXIT_MISCONFIGURED if is_start and ending.code == _EXIT_USAGE else ending.code)
