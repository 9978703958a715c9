"""The command line. Heavy imports wait until a command needs them."""

import json
import shlex
import signal
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from kafkasup._compiled import is_compiled
from kafkasup.shared.clock import Clock
from kafkasup.shared.config.settings import DECLARED, Settings
from kafkasup.shared.config.sources import CONFIG_FILE
from kafkasup.shared.errors import EXIT_MISCONFIGURED, Misconfigured, Trouble
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.ipc.states import read_states
from kafkasup.supervisor.commands.flags import CONNECTION, Site, with_run_dir, with_settings, with_site
from kafkasup.supervisor.control import ask_for_json, stop_and_wait
from kafkasup.supervisor.exits import exit_on_refusal
from kafkasup.supervisor.protocol import GetStatus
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
state = typer.Typer(help="Look at the group's state, or delete it.", no_args_is_help=True)
cli.add_typer(state, name="state")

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
    list[str] | None,
    typer.Option("-p", "--partition", metavar="LIST", help="Only these, such as 0-3,8 or orders:3 or orders[3]."),
]
TopicsArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[TOPIC]...", help="Topics, or partitions as orders:3 or orders[3]. Default: all."),
]
TopicsOption = Annotated[list[str] | None, typer.Option("-t", "--topic", metavar="NAME", help="The same as TOPIC.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
ThisHostOption = Annotated[bool, typer.Option("--this-host", help="Only on the supervisor of this run directory.")]
AllHostsOption = Annotated[bool, typer.Option("--all-hosts", help="Show the whole group. That works from any machine.")]
ReasonOption = Annotated[
    str | None, typer.Option("--reason", metavar="TEXT", help="Why. The group's history keeps it.")
]
_ID_HELP = "The record that failed, as orders:3:1207 or orders[3]@1207."
IdsOption = Annotated[list[str] | None, typer.Option("--id", metavar="ID", help=_ID_HELP + " Repeatable.")]
_GROUP_SETTINGS = (*CONNECTION, "topics", "dead_letter_topic")
_REPLAY_SETTINGS = *_GROUP_SETTINGS, "tracing", "exactly_once", "rate_limit", "partition_rate_limit"
_DEV_SETTINGS = *_GROUP_SETTINGS, "threads", "order", "attempts", "exactly_once", "tracing", "http", "log_level"
_DEV_HELPS = {
    "brokers": "A real cluster to read. Default: an embedded one.",
    "group": "Join this group, and take records from its other members. It needs --write.",
    "threads": "Handler threads. Default: 1.",
}
_TOPIC_HELPS = {"app": "Imported only if it supplies the OAuth token.", "group": "Not needed: no group is joined."}
_TARGETS = "earliest, latest, an offset, an ISO time, or such as -2h"
_FORMATS = "avro|protobuf|json-schema"
StateArgument = Annotated[str, typer.Argument(metavar="NAME", help="The state's name.", show_default=False)]
JsonLinesOption = Annotated[bool, typer.Option("--json", help="Print a JSON object for each entry.")]
TopicArgument = Annotated[str, typer.Argument(metavar="TOPIC", show_default=False)]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"kafkasup {version('kafkasup')}, {'compiled' if is_compiled() else 'plain Python'}")
        raise typer.Exit


@cli.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


@cli.command()
@with_settings(DECLARED, may_borrow=False, is_lazy=True)
def start(
    load: Callable[[], Settings],
    home: Annotated[
        Path | None, typer.Option("--chdir", metavar="DIR", help="Run in this directory. A reload follows its links.")
    ] = None,
) -> None:
    """Start the workers and keep them running."""
    from kafkasup.supervisor.parent import Parent
    from kafkasup.supervisor.releases import Releases

    raise typer.Exit(Parent(Releases(home, load), Clock()).run())


@cli.command()
@with_settings(_DEV_SETTINGS, is_lazy=True, needs_group=False, helps=_DEV_HELPS)
def dev(
    load: Callable[[], Settings],
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="TARGET", help=f"On a real cluster: {_TARGETS}. Default: latest."),
    ] = None,
    writes: Annotated[
        bool, typer.Option("--write", help="On a real cluster: write outputs and dead letters, and let stores commit.")
    ] = False,
    has_console: Annotated[bool, typer.Option("--console", help="Serve the web console too.")] = False,
) -> None:
    """Run the app, show what becomes of each record, and reload on save. With no brokers set it needs no Kafka.

    On a real cluster it writes nothing without --write, and joins no group unless you also give --group here.
    """
    from kafkasup.supervisor.commands.dev.command import dev

    raise typer.Exit(dev(load, start, writes=writes, has_console=has_console))


@cli.command()
@with_settings(DECLARED, is_lazy=True)
def backfill(
    load: Callable[[], Settings],
    start: Annotated[str, typer.Option("--from", metavar="TARGET", help=f"Where to begin: {_TARGETS}.")],
    until: Annotated[
        str | None, typer.Option("--until", metavar="TARGET", help="Stop before this. Default: the present end.")
    ] = None,
    partitions: PartitionsOption = None,
    afresh: Annotated[bool, typer.Option("--afresh", help="Do not resume an interrupted run of this command.")] = False,
    yes: YesOption = False,
) -> None:
    """Run the app once over a range of records, and leave the group's offsets alone."""
    from kafkasup.supervisor.commands.backfill.command import backfill
    from kafkasup.supervisor.commands.backfill.plan import Wish

    def confirm() -> bool:
        return yes or (sys.stdin.isatty() and typer.confirm("Go ahead?"))

    raise typer.Exit(backfill(load, Wish(start, until, partitions or []), confirm, afresh=afresh))


@cli.command()
@with_settings(CONNECTION, app_is_argument=False, needs_group=False, helps=_TOPIC_HELPS)
def send(
    settings: Settings,
    topic: TopicArgument,
    key: Annotated[str | None, typer.Option("--key", metavar="KEY", help="The key of each record.")] = None,
    headers: Annotated[
        list[str] | None, typer.Option("--header", metavar="NAME=VALUE", help="A header of each record. Repeatable.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Each line is a record, as tail --json or kcat -J prints it.")
    ] = False,
    keeps_time: Annotated[bool, typer.Option("--keep-time", help="With --json: keep each line's timestamp.")] = False,
    form: Annotated[
        str | None,
        typer.Option("--format", metavar=_FORMATS, help="Take values as JSON, and write them in this registry format."),
    ] = None,
    key_form: Annotated[str | None, typer.Option("--key-format", metavar=_FORMATS, help="The same for keys.")] = None,
    schema: Annotated[
        Path | None, typer.Option("--schema", metavar="FILE", help="For --format. Default: the subject's latest.")
    ] = None,
    message: Annotated[
        str | None, typer.Option("--message", metavar="NAME", help="For protobuf. Default: the schema's first.")
    ] = None,
    creates: Annotated[bool, typer.Option("--create-topic", help="Create the topic if it does not exist.")] = False,
    partitions: Annotated[
        int | None,
        typer.Option("--partitions", metavar="N", min=1, max=100_000, help="Of a new topic. Default: the broker's."),
    ] = None,
    is_compacted: Annotated[bool, typer.Option("--compact", help="Make a new topic a compacted one.")] = False,
) -> None:
    """Write one record for each line of standard input that is not blank."""
    from kafkasup.supervisor.commands.records.lines import Shape
    from kafkasup.supervisor.commands.records.send import Layout, send

    if not creates and (partitions or is_compacted):
        raise Misconfigured("--partitions and --compact describe a new topic, so they need --create-topic.")
    shape = Shape(key, headers or [], as_json, keeps_time, form, key_form, schema, message)
    send(settings, topic, shape, Layout(partitions, is_compacted) if creates else None)


@cli.command()
@with_settings(CONNECTION, app_is_argument=False, needs_group=False, helps=_TOPIC_HELPS)
def tail(
    settings: Settings,
    topic: TopicArgument,
    last: Annotated[
        int | None, typer.Option("--last", metavar="N", min=0, help="The last N of each partition. Default: 10.")
    ] = None,
    count: Annotated[
        int | None, typer.Option("-n", metavar="N", min=0, help="The same, but with --from the first N from there.")
    ] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="TARGET", help=f"All from {_TARGETS}.")] = None,
    key: KeyOption = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on with new records, until Ctrl-C.")] = False,
    partitions: PartitionsOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object for each record.")] = False,
) -> None:
    """Show a topic's last records. It joins no group."""
    from kafkasup.supervisor.commands.records.tail import Choice, tail

    tail(settings, topic, Choice(partitions or [], start, last, count, key), follow=follow, as_json=as_json)


@cli.command()
@with_settings(DECLARED, may_borrow=False)
def check(settings: Settings) -> None:
    """Try the settings, the app, the broker and the topics, and give advice. It joins no group."""
    from kafkasup.supervisor.commands.check import check

    raise typer.Exit(check(settings))


@cli.command()
@with_site
def status(site: Site, all_hosts: AllHostsOption = False, as_json: JsonOption = False) -> None:
    """Show each worker of a running supervisor, and what is wrong. With --all-hosts, the whole group."""
    if all_hosts:
        from kafkasup.supervisor.commands.all_hosts import as_object, print_all_hosts

        with closing(site.desk()) as desk:
            print(json.dumps(as_object(desk.look()), indent=2)) if as_json else print_all_hosts(desk.look(), site.flags)
    elif as_json:
        found = ask_for_json((directory := site.run_dir()).socket, GetStatus())
        views = msgspec.to_builtins(read_states(directory, [each["pid"] for each in found["workers"] if each["pid"]]))
        print(
            json.dumps(
                found | {"states": views["shards"], "tables": views["tables"], "outboxes": views["outboxes"]}, indent=2
            )
        )
    else:
        from kafkasup.supervisor.commands.status import print_status

        print_status(site.run_dir())


@cli.command()
@with_site
def top(
    site: Site,
    context: typer.Context,
    all_hosts: AllHostsOption = False,
    interval: Annotated[str, typer.Option("--interval", metavar="SECONDS", help="Between two samples.")] = "2",
    once: Annotated[bool, typer.Option("--once", help="Take two samples, print everything and exit.")] = False,
) -> None:
    """Watch hosts, workers, partitions and lag live, with the record that holds a commit back."""
    from kafkasup.supervisor.commands.top.command import top

    moved = f" --chdir {shlex.quote(str(folder))}" if (folder := context.params["chdir"]) else ""
    top(site, interval, once=once, all_hosts=all_hosts, flags=moved + site.flags)


@cli.command()
@with_settings(_REPLAY_SETTINGS)
def console(
    settings: Settings,
    port: Annotated[int, typer.Option("--port", metavar="N", min=0, max=65535, help="Default: any free one.")] = 0,
    allows_changes: Annotated[
        bool, typer.Option("--allow-changes", help="Let it pause, skip, replay and so on.")
    ] = False,
    shows_values: Annotated[bool, typer.Option("--show-values", help="Let it show values, headers and state.")] = False,
    address: Annotated[str, typer.Option("--listen", metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    names: Annotated[
        list[str] | None, typer.Option("--public-host", metavar="NAME", help="The host name of a proxy. Repeatable.")
    ] = None,
    token_file: Annotated[
        Path | None, typer.Option("--token-file", metavar="FILE", help="Take the token from here, and print none.")
    ] = None,
    user_header: Annotated[
        str, typer.Option("--user-header", metavar="NAME", help="In which a proxy names the user, for the history.")
    ] = "",
) -> None:
    """Serve a live web page of the whole group, and print the link that opens it."""
    from kafkasup.supervisor.commands.desks import desk_for
    from kafkasup.supervisor.console.command import serve
    from kafkasup.supervisor.console.options import Options

    serve(
        desk_for(settings),
        Options(address, port, allows_changes, shows_values, tuple(names or ()), token_file, user_header),
    )


@cli.command()
@with_settings(_GROUP_SETTINGS)
def lag(settings: Settings, as_json: JsonOption = False) -> None:
    """Show each partition's committed offset, end, lag and owner."""
    from kafkasup.supervisor.commands.lag import print_lag

    print_lag(settings, as_json=as_json)


@cli.command()
@with_run_dir
def stacks(
    directory: RunDir,
    slots: Annotated[list[int] | None, typer.Argument(metavar="[SLOT]...", help="Default: all.")] = None,
) -> None:
    """Show what each thread is doing, and on which record."""
    from kafkasup.supervisor.commands.stacks import print_stacks

    print_stacks(directory, slots or [])


@cli.command()
@with_run_dir
def reload(directory: RunDir, context: typer.Context) -> None:
    """Replace the workers one at a time, with the code and settings as they are now."""
    from kafkasup.supervisor.commands.steer import reload

    if context.params["client"] or context.params["properties"]:
        print("-X and --properties do not change the supervisor's settings. It reads its own files again.", flush=True)
    reload(directory)


@cli.command()
@with_run_dir
def scale(
    directory: RunDir,
    workers: Annotated[int, typer.Argument(metavar="N", help="The number of workers.")],
    set_name: Annotated[str | None, typer.Option("--set", metavar="NAME", help="Of this set of topics.")] = None,
) -> None:
    """Add or remove workers."""
    from kafkasup.supervisor.commands.steer import scale

    scale(directory, workers, set_name)


@cli.command()
@with_site
def pause(
    site: Site,
    topics: TopicsArgument = None,
    more_topics: TopicsOption = None,
    partitions: PartitionsOption = None,
    this_host: ThisHostOption = False,
    reason: ReasonOption = None,
) -> None:
    """Stop work on these topics or partitions, on every host, until resume. A restart does not undo it."""
    from kafkasup.supervisor.commands.orders import carry_out
    from kafkasup.supervisor.hosts.plans import plan_pause

    with closing(site.desk(this_host=this_host)) as desk:
        carry_out(plan_pause(desk, [*(topics or []), *(more_topics or [])], partitions or []), reason)


@cli.command()
@with_site
def resume(
    site: Site,
    topics: TopicsArgument = None,
    more_topics: TopicsOption = None,
    partitions: PartitionsOption = None,
    this_host: ThisHostOption = False,
    reason: ReasonOption = None,
) -> None:
    """Undo a pause, whether of the group or of single hosts."""
    from kafkasup.supervisor.commands.orders import carry_out
    from kafkasup.supervisor.hosts.plans import plan_resume

    with closing(site.desk(this_host=this_host)) as desk:
        carry_out(plan_resume(desk, [*(topics or []), *(more_topics or [])], partitions or []), reason)


@cli.command()
@with_site
def limit(
    site: Site,
    rate: Annotated[str, typer.Argument(metavar="RATE|none", help="Records a second.", show_default=False)],
    topic: Annotated[str | None, typer.Argument(metavar="[TOPIC]", help="Default: all together.")] = None,
    reason: ReasonOption = None,
) -> None:
    """Set one rate for the whole group, which its hosts share by need."""
    from kafkasup.supervisor.commands.orders import carry_out
    from kafkasup.supervisor.hosts.plans import plan_limit

    with closing(site.desk()) as desk:
        carry_out(plan_limit(desk, rate, topic), reason)


@cli.command()
@with_site
def skip(
    site: Site,
    record: Annotated[
        str | None,
        typer.Argument(
            metavar="[TOPIC:PARTITION:OFFSET]", help="Or as in the logs: orders[3]@1207.", show_default=False
        ),
    ] = None,
    all_failing: Annotated[
        bool, typer.Option("--all-failing", help="Dead-letter every record that fails, until records succeed again.")
    ] = False,
    this_host: ThisHostOption = False,
    reason: ReasonOption = None,
    yes: YesOption = False,
) -> None:
    """Dead-letter the record that is holding up a partition, or all that fail."""
    from kafkasup.supervisor.commands.orders import carry_out
    from kafkasup.supervisor.commands.places import parse_record
    from kafkasup.supervisor.hosts.plans import plan_skip, plan_skip_failing

    if all_failing == (record is not None):
        raise Misconfigured(
            "skip takes either one record, such as orders:3:1207, or --all-failing. "
            f"You gave {'both' if all_failing else 'neither'}."
        )
    place = None if record is None else parse_record(record)
    with closing(site.desk(this_host=this_host)) as desk:
        plan = plan_skip_failing(desk) if place is None else plan_skip(desk, *place)
        carry_out(plan, reason, lambda: yes or typer.confirm("Go ahead?" if all_failing else "Skip it?"))


@cli.command()
@with_run_dir
def stop(directory: RunDir) -> None:
    """Drain, commit and leave the group, and wait until the supervisor has ended."""
    stop_and_wait(directory.socket)
    print("Stopped.")


@cli.command()
@with_settings(_GROUP_SETTINGS, app_is_argument=False)
def seek(
    settings: Settings,
    to: Annotated[str, typer.Option("--to", metavar="TARGET", help=f"{_TARGETS}.")],
    partitions: PartitionsOption = None,
    of_state: Annotated[
        str | None, typer.Option("--state", metavar="keep|reset", help="What becomes of the state of these topics.")
    ] = None,
    this_host: ThisHostOption = False,
    reason: ReasonOption = None,
    yes: YesOption = False,
) -> None:
    """Move the group's offsets, whether it is running or stopped."""
    from kafkasup.supervisor.commands.desks import desk_for
    from kafkasup.supervisor.commands.orders import carry_out
    from kafkasup.supervisor.commands.seek import plan_seek

    with closing(desk_for(settings, this_host=this_host)) as desk:
        plan = plan_seek(desk, settings, to, partitions or [], of_state)
        carry_out(plan, reason, lambda: yes or typer.confirm("Go ahead?"))


@cli.command()
def init() -> None:
    """Write a first app.py and kafkasup.toml here. A file that exists is left alone."""
    from kafkasup.supervisor.commands.scaffold import APP, config_text

    for path, text in ((Path("app.py"), APP), (CONFIG_FILE, config_text())):
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
            print(f"Wrote {path}.")
        except FileExistsError:
            print(f"Kept {path}, which exists.")
        except OSError as error:
            raise Trouble(f"Cannot write {path}: {error}") from None
    print(f"To try it, run: kafkasup dev\nFor a real cluster, set brokers in {CONFIG_FILE} and run: kafkasup start")


@dlq.command("list")
@with_settings(_GROUP_SETTINGS)
def list_(
    settings: Settings,
    ids: IdsOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    error: ErrorOption = None,
    key: KeyOption = None,
    as_json: JsonOption = False,
) -> None:
    """List dead letters, oldest first."""
    from kafkasup.supervisor.commands.dlq import list_letters, select

    list_letters(settings, select(ids, since, until, error, key), as_json=as_json)


@dlq.command()
@with_settings(_GROUP_SETTINGS, app_is_argument=False)
def show(
    settings: Settings,
    named: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help=_ID_HELP, show_default=False)] = None,
    ids: IdsOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    error: ErrorOption = None,
    key: KeyOption = None,
) -> None:
    """Print dead letters whole, with their values and tracebacks."""
    from kafkasup.supervisor.commands.dlq import select, show_letters

    show_letters(settings, select([*(named or []), *(ids or [])], since, until, error, key))


@dlq.command()
@with_settings(_REPLAY_SETTINGS)
def replay(
    settings: Settings,
    ids: IdsOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    error: ErrorOption = None,
    key: KeyOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would run.")] = False,
    reason: ReasonOption = None,
) -> None:
    """Run the app's handler on dead letters that have not been replayed yet."""
    from kafkasup.supervisor.commands.dlq import replay_letters, select
    from kafkasup.supervisor.hosts.desk import Author

    selection = select(ids, since, until, error, key)
    raise typer.Exit(0 if replay_letters(settings, selection, Author.here(reason), dry_run=dry_run) else 1)


@dlq.command()
@with_settings(_GROUP_SETTINGS, app_is_argument=False)
def discard(
    settings: Settings,
    named: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help=_ID_HELP, show_default=False)] = None,
    ids: IdsOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    error: ErrorOption = None,
    key: KeyOption = None,
    reason: ReasonOption = None,
    yes: YesOption = False,
) -> None:
    """Set dead letters aside, so that a replay leaves them out. They stay in their topic."""
    from kafkasup.supervisor.commands.dlq import plan_discard, select
    from kafkasup.supervisor.commands.orders import carry_out

    plan = plan_discard(settings, select([*(named or []), *(ids or [])], since, until, error, key))
    carry_out(plan, reason, lambda: yes or typer.confirm("Go ahead?"))


@state.command("get")
@with_settings(CONNECTION, app_is_argument=False)
def get_state(
    settings: Settings,
    name: StateArgument,
    named: Annotated[str | None, typer.Argument(metavar="KEY", show_default=False)] = None,
    key: KeyOption = None,
    as_json: JsonLinesOption = False,
) -> None:
    """Print one key's committed value, with its timers or its open windows."""
    from kafkasup.supervisor.commands.state import get

    if (named is None) == (key is None):
        raise Misconfigured(f"state get takes one key, as in: kafkasup state get {name} order-17")
    get(settings, name, named or key or "", as_json=as_json)


@state.command("list")
@with_settings(CONNECTION, app_is_argument=False)
def list_state(
    settings: Settings,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", show_default=False)] = None,
    as_json: JsonLinesOption = False,
) -> None:
    """Print all keys of a state as `get` does, or with no name the group's states."""
    from kafkasup.supervisor.commands.state import list_entries

    list_entries(settings, name, as_json=as_json)


@state.command("reset")
@with_settings(_GROUP_SETTINGS, app_is_argument=False)
def reset_state(settings: Settings, name: StateArgument, key: KeyOption = None, yes: YesOption = False) -> None:
    """Delete a state, or one key of it, while the group is stopped everywhere."""
    from kafkasup.supervisor.commands.state_reset import reset

    reset(settings, name, key, lambda: yes or typer.confirm("Go ahead?"))


def main() -> None:
    is_start = sys.argv[1:2] == ["start"]
    if is_start:
        # Held back until the parent's loop can act on them.
        signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED)
    try:
        with exit_on_refusal():
            cli(prog_name="kafkasup")
    except SystemExit as ending:
        # A misspelled flag is a wrong setting like any other, and no reason for systemd to try again.
        sys.exit(EXIT_MISCONFIGURED if is_start and ending.code == _EXIT_USAGE else ending.code)
