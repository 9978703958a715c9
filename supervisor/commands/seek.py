"""What `kafkasup seek` does. Running workers move their own partitions, and a stopped group gets a commit."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

from kafkasup.shared.config.client_check import check_with_client
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured, Trouble
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.logs import printable, set_up_logging
from kafkasup.supervisor.commands.group import Group
from kafkasup.supervisor.commands.instruct import have_carried_out
from kafkasup.supervisor.commands.places import chosen_partitions, parse_partitions, target_of
from kafkasup.supervisor.commands.reach import bounds_of, offsets_of, reach, subscription_of
from kafkasup.supervisor.commands.state_reset import delete_state, require_stopped
from kafkasup.supervisor.commands.tables import print_table
from kafkasup.supervisor.control import ask_if_running
from kafkasup.supervisor.protocol import GetStatus, Status
from kafkasup.worker.app.layouts import Layout
from kafkasup.worker.app.loader import load_program
from kafkasup.worker.app.routes import Routes
from kafkasup.worker.core.origin import PartitionId, label
from kafkasup.worker.kafka.cluster import Cluster
from kafkasup.worker.kafka.log_bounds import Bounds


def seek(
    settings: Settings, to: str, partition_lists: list[str], of_state: str | None, confirm: Callable[[], bool]
) -> None:
    target = target_of("--to", to)
    if of_state not in (None, "keep", "reset"):
        raise Misconfigured(f"--state must be keep or reset, not {of_state!r}.")
    set_up_logging(settings.log_format, "error", None)
    check_with_client(settings)
    subscription = load_program(settings.of_all_sets()).routes if of_state == "reset" else subscription_of(settings)
    cluster, run_dir = reach(settings, subscription), RunDir(settings.run_dir)
    with closing(Group(settings, cluster)) as group:
        chosen = _chosen(group, partition_lists)
        if of_state is None and any(each.commit and each.commit.mark for each in group.last_commits(chosen).values()):
            raise Trouble(
                "These topics have state, in which a record that runs again would count twice. Pass --state reset to "
                "build it anew, or --state keep to leave it as it is. Nothing was changed."
            )
        reset = (
            _to_reset(subscription, cluster, chosen) if isinstance(subscription, Routes) and of_state == "reset" else []
        )
        if reset:
            require_stopped(group, settings)
        _supervisor_that_holds(chosen, settings, run_dir, group)
        bounds = bounds_of(cluster, chosen)
        offsets = offsets_of(cluster, target, bounds)
        for which in chosen:
            first, end = bounds[which].first, bounds[which].end
            if not first <= offsets[which] <= end:
                raise Trouble(f"{label(which)} has no offset {to}: it runs from {first} to {end}. Nothing was changed.")
        _print_plan(settings.group, group.committed(chosen), offsets, bounds)
        for layout in reset:
            print(f"State {layout.state.name} would be deleted, with its timers and open windows.")
        if not confirm():
            raise Trouble("Nothing was changed.")
        # Asked again, because the answer may have taken a while.
        for layout in reset:
            if waiting := [which for which in cluster.partitions() if layout.inputs and which[0] == layout.topic]:
                logs = bounds_of(cluster, waiting)
                group.move({which: log.end for which, log in logs.items()}, logs)
            delete_state(settings, cluster, group, layout.state.name)
        if status := _supervisor_that_holds(chosen, settings, run_dir, group):
            have_carried_out(run_dir, status.group, status.drain_timeout, "seek", offsets)
        else:
            group.move(offsets, bounds)
    print(f"Moved {len(chosen)} partitions.")


def _chosen(group: Group, partition_lists: list[str]) -> list[PartitionId]:
    """A state's repartition topic only if it is named. Moving its inputs too would run each record twice."""
    named = {each.topic for each in map(parse_partitions, partition_lists)}
    existing = [(name, n) for name, n in group.partitions() if name in named or not group.is_repartition(name)]
    return chosen_partitions(existing, partition_lists)


def _to_reset(routes: Routes, cluster: Cluster, chosen: list[PartitionId]) -> list[Layout]:
    layouts = []
    for layout in routes.layouts.values():
        inputs = cluster.partitions_of(layout.inputs or [layout.topic], partial(routes.leads_to, layout))
        if not set(inputs).isdisjoint(chosen):
            layouts.append(layout)
            for left in sorted(set(inputs) - set(chosen)):
                raise Trouble(
                    f"State {layout.state.name} is reset as a whole, so {label(left)} has to move too. "
                    "Nothing was changed."
                )
    return layouts


def _supervisor_that_holds(
    chosen: list[PartitionId], settings: Settings, run_dir: RunDir, group: Group
) -> Status | None:
    """Its status, or None for a stopped group. Raises Trouble in any other case."""
    status = ask_if_running(run_dir.socket, GetStatus())
    if status is not None and status.group != settings.group:
        status = None
    workers = status.workers if status else []
    elsewhere = set(chosen) - {(t, n) for each in workers for t, numbers in each.partitions.items() for n in numbers}
    if not elsewhere:
        return status
    members = group.members()
    if holders := [(each, own) for each in members if (own := sorted(elsewhere.intersection(each.partitions)))]:
        listed = "; ".join(f"{each} holds {', '.join(map(label, own[:8]))}" for each, own in holders[:4])
        raise Trouble(
            f"Other hosts hold {sum(len(own) for _, own in holders)} of these partitions, so nothing was changed: "
            f"{listed}. Stop them, or run seek on each host with its own --partition list. "
            "For a supervisor on this host, pass its --run-dir."
        )
    if members or status:
        raise Trouble(f"The group is running, but {label(min(elsewhere))} has no owner just now. Nothing was changed.")
    return None


def _print_plan(
    group: str,
    committed: dict[PartitionId, int | None],
    offsets: dict[PartitionId, int],
    bounds: dict[PartitionId, Bounds],
) -> None:
    steps = {which: offsets[which] - (bounds[which].first if at is None else at) for which, at in committed.items()}
    rows = [
        (label(each), committed[each], offsets[each], max(by, 0), max(-by, 0)) for each, by in sorted(steps.items())
    ]
    print_table([("PARTITION", "COMMITTED", "TO", "SKIPPED", "RUN AGAIN"), *rows])
    skipped, again = sum(row[3] for row in rows), sum(row[4] for row in rows)
    print(f"Group {printable(group)} would skip {skipped:,} offsets, and run {again:,} again.")
