"""`kafkasup check`: tries what a start would do, without joining the group or running a hook."""

import shutil
import sys
import textwrap
from collections.abc import Iterator
from contextlib import closing

from kafkasup._compiled import is_compiled, why_plain
from kafkasup.shared.api.app import App
from kafkasup.shared.api.codec import Codec, RegistryError
from kafkasup.shared.api.functions import UserFunction
from kafkasup.shared.config.client_check import check_with_client
from kafkasup.shared.config.kinds import format_ranges
from kafkasup.shared.config.producer_settings import for_outputs
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import EXIT_MISCONFIGURED, Misconfigured, Trouble
from kafkasup.shared.logs import printable, set_up_logging
from kafkasup.supervisor import topology
from kafkasup.supervisor.cgroups import Cgroups, limits_of
from kafkasup.supervisor.commands.access import check_access
from kafkasup.supervisor.commands.advice import (
    Finding,
    advise_on_functions,
    advise_on_memory,
    advise_on_session,
    advise_on_set,
    most_workers,
)
from kafkasup.supervisor.commands.group import Group
from kafkasup.supervisor.commands.reach import reach, reach_cluster
from kafkasup.supervisor.commands.state_access import check_states
from kafkasup.supervisor.plan import placement_warning, plan_cpus, plan_sets, usable_cpus
from kafkasup.worker.app.errors import apps_trace
from kafkasup.worker.app.loader import load_program
from kafkasup.worker.run.plan import plan_pools
from kafkasup.worker.telemetry.setup import check_tracing

_MOST_SLOTS_SHOWN = 16


def check(settings: Settings) -> int:
    """Returns the exit code: 78 for what would fail a start, 1 for trouble with a server, and 0 even with warnings."""
    set_up_logging(settings.log_format, "error", None)
    code = 0
    try:
        for finding in _findings(settings):
            _print(finding)
            if finding.level == "error":
                code = max(code, EXIT_MISCONFIGURED if finding.subject == "start" else 1)
    except Misconfigured as refusal:
        _print(Finding("error", "start", str(refusal)))
        if refusal.__cause__:
            for line in apps_trace(refusal.__cause__).splitlines():
                print(printable(line))
        return EXIT_MISCONFIGURED
    return code


def _findings(settings: Settings) -> Iterator[Finding]:
    sets = plan_sets(settings)
    check_with_client(settings)
    check_tracing(settings)
    yield Finding("ok", "settings", "kafkasup and the Kafka client accept them.")
    if is_compiled():
        yield Finding("ok", "build", "kafkasup runs compiled.")
    else:
        yield Finding("warning", "build", f"kafkasup runs as plain Python, which is slower, because {why_plain()}.")
    yield from (Finding("warning", "settings", notice) for notice in settings.notices)
    workers = sum(map(most_workers, sets))
    cores = min(len(usable_cpus(settings)), topology.cpu_quota() or float("inf")) / workers
    has_format = False
    for own in sets:
        program = load_program(own)
        has_format |= Codec._first_made is not None
        plan_pools(program, own := program.needs(own))
        handlers = [program.handlers[route] for route in program.routes.in_use()]
        handlers = [each for each in handlers if each.role in ("records", "timers")]
        names = ", ".join(each.function.name for each in handlers)
        yield Finding(
            "ok", "app", f"{f'Set {own.set_name}: ' if own.set_name else ''}{own.app} has these handlers: {names}."
        )
        yield from advise_on_functions([*(each.function for each in handlers), *_hooks_and_listeners(program.app)])
        try:
            cluster = reach(own, program.routes)
            counts = {name: topic.partitions for name, topic in cluster.existing().items()}
            if shortage := cluster.shortage_of_files():
                level, subject = ("error", "start") if shortage.is_certain else ("warning", "files")
                yield Finding(level, subject, shortage.text)
            ends = {each.settings_under(own).on_failure for each in handlers}
            if handlers:
                yield from check_access(own, cluster, has_dead_letters="dead-letter" in ends)
            yield from check_states(program, cluster)
            if (other := for_outputs(own)) is not own:
                reach_cluster(other)
                yield Finding(
                    "ok", "outputs", f"Connected to {','.join(other.brokers)}, where outputs go at least once."
                )
            with closing(Group(own, cluster)) as group:
                group.committed(group.partitions()[:1]) if handlers else None
            listed = ", ".join(f"{name} ({count})" for name, count in counts.items())
            yield Finding("ok", "broker", f"Connected to {','.join(own.brokers)} and read group {own.group}'s offsets.")
            yield Finding("ok", "topics", f"With their partitions: {listed}.")
        except Trouble as trouble:
            counts = {}
            yield Finding("error", "broker", str(trouble))
        largest_batch = max((each.batch_size or 0 for each in handlers), default=0)
        yield from advise_on_set(own, sum(counts.values()) or None, cores, largest_batch)
        if limits_of(own):
            obstacle = Cgroups().obstacle(own)
            yield (
                Finding("warning", "quotas", f"If started as this check was, {obstacle}")
                if obstacle
                else Finding("ok", "quotas", "Enforced.")
            )
    if settings.registry.get("url"):
        yield _registry(settings, has_format)
    yield advise_on_session(settings)
    yield from advise_on_memory(sets, topology.memory_limit())
    yield _placement(settings, workers)


def _registry(settings: Settings, has_format: bool) -> Finding:
    """A vendor's file names one whether or not the app uses it, and a handler may make its format only as it sends."""
    try:
        from kafkasup.shared.schemas.client import Client

        (client := Client(settings.registry)).ping()
    except ImportError:
        return Finding("note", "registry", "Not asked, because none of the extras for schemas is installed.")
    except (Misconfigured, RegistryError) as error:
        return Finding("error" if has_format else "warning", "registry", str(error))
    return Finding("ok", "registry", f"The schema registry at {client.url} answers.")


def _hooks_and_listeners(app: App) -> list[UserFunction]:
    hooks = app._process_start + app._process_stop + app._thread_start + app._thread_stop
    return hooks + app._on_assign + app._on_revoke + app._on_lost


def _placement(settings: Settings, workers: int) -> Finding:
    if warning := placement_warning(settings, workers):
        return Finding("warning", "placement", warning)
    if not settings.pin:
        return Finding("ok", "placement", f"{workers} workers, which the kernel moves between CPUs.")
    shares = [f"slot {n} on {format_ranges(cpus or [])}" for n, cpus in enumerate(plan_cpus(settings, workers))]
    more = ", and so on" if workers > _MOST_SLOTS_SHOWN else ""
    return Finding("ok", "placement", f"CPUs: {'; '.join(shares[:_MOST_SLOTS_SHOWN])}{more}.")


def _print(finding: Finding) -> None:
    head = f"{finding.level:<8}{finding.subject:<10}"
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    print(
        textwrap.fill(printable(finding.text), width, initial_indent=head, subsequent_indent=" " * len(head)),
        flush=True,
    )
