"""Finds the group that a command is meant for: that of the supervisor here, or else the one that its settings name."""

from dataclasses import replace

from kafkasup.shared.config.agreement import disagreements
from kafkasup.shared.config.client_check import check_with_client
from kafkasup.shared.config.settings import DECLARED, Settings
from kafkasup.shared.errors import Trouble
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.logs import set_up_logging
from kafkasup.supervisor.commands.dev.setup import find_embedded, on_embedded
from kafkasup.supervisor.control import ask, ask_for_overview, ask_if_running
from kafkasup.supervisor.hosts.desk import Desk
from kafkasup.supervisor.protocol import GetSettings


def settings_of_supervisor(run_dir: RunDir) -> Settings:
    """Its word alone: a file or a variable here may name another group than its flags did. Raises Trouble."""
    theirs = ask(run_dir.socket, GetSettings())
    values = {name: DECLARED[name].kind.parse(raw) for name, raw in theirs.values.items() if raw}
    logins = {"client": theirs.client, "producer": theirs.producer, "registry": theirs.registry}
    settings = Settings(**values, **logins, run_dir=run_dir.path, named=frozenset(values), is_for_command=True)  # type: ignore[arg-type]
    cluster = find_embedded(run_dir.path.parent) if run_dir.path.name == "dev" else None
    return replace(on_embedded(settings, cluster), run_dir=run_dir.path) if cluster else settings


def desk_for(settings: Settings, *, this_host: bool = False) -> Desk:
    """Raises Trouble or Misconfigured."""
    set_up_logging(settings.log_format, "error", None)
    check_with_client(settings)
    theirs = ask_if_running((run_dir := RunDir(settings.run_dir)).socket, GetSettings())
    if theirs is not None and not disagreements({"group": settings.group, "brokers": settings.brokers}, theirs.values):
        return Desk(settings, run_dir, is_this_host=this_host or ask_for_overview(run_dir).is_apart)
    if this_host:
        raise Trouble(f"No supervisor of group {settings.group} is running on {run_dir.path}. Is --run-dir right?")
    return Desk(settings, None)
