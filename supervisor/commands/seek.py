"""What `kafkasup seek` does. Running workers move their own partitions, and a stopped group gets a commit."""

from contextlib import closing
from functools import partial

from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured, Trouble
from kafkasup.shared.ipc.pauses import Pauses
from kafkasup.supervisor.commands.group import Group
from kafkasup.supervisor.commands.places import chosen_partitions, parse_partitions, target_of
from kafkasup.supervisor.commands.reach import bounds_of, offsets_of, reach, subscription_of
from kafkasup.supervisor.commands.state_reset import delete_state, require_stopped
from kafkasup.supervisor.commands.tables import table_lines
from kafkasup.supervisor.hosts.desk import Author, Desk
from kafkasup.supervisor.hosts.picture import Picture
from kafkasup.supervisor.hosts.plans import Plan
from kafkasup.supervisor.hosts.records import Order, Outcome
from kafkasup.supervisor.hosts.report import name_of
from kafkasup.worker.app.layouts import Layout
from kafkasup.worker.app.loader import load_program
from kafkasup.worker.app.routes import Routes
from kafkasup.worker.core.origin import PartitionId, label
from kafkasup.worker.kafka.cluster import Cluster
from kafkasup.worker.kafka.log_bounds import Bounds


def plan_seek(desk: Desk, settings: Settings, to: str, partition_lists: list[str], of_state: str | None) -> Plan:
    """`settings` say which topics are meant."""
    target = target_of("--to", to)
    if of_state not in (None, "keep", "reset"):
        raise Misconfigured(f"--state must be keep or reset, not {of_state!r}.")
    subscription = load_program(settings.of_all_sets()).routes if of_state == "reset" else subscription_of(settings)
    cluster = reach(settings, subscription)
    with closing(Group(settings, cluster)) as group:
        chosen = _chosen(group, partition_lists)
        if desk.is_this_host and not (chosen := sorted(set(chosen) & desk.look().owners.keys())):
            raise Trouble("This host has none of those partitions. Nothing was changed.")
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
        _hosts_that_hold(chosen, desk.look(needs_hosts=False), desk, group)
        bounds = bounds_of(cluster, chosen)
        offsets = offsets_of(cluster, target, bounds)
        for which in chosen:
            first, end = bounds[which].first, bounds[which].end
            if not first <= offsets[which] <= end:
                raise Trouble(f"{label(which)} has no offset {to}: it runs from {first} to {end}. Nothing was changed.")
        lines = _described(settings.group, group.committed(chosen), offsets, bounds)
    lines += [f"State {each.state.name} would be deleted, with its timers and open windows." for each in reset]
    names = Pauses("", {topic: frozenset(n for t, n in chosen if t == topic) for topic in dict(chosen)})
    what, moved = f"seek {names} to {to}" + ", with the state reset" * bool(reset), f"Moved {len(chosen)} partitions."

    def carry_out(author: Author) -> Outcome:
        with closing(Group(settings, cluster)) as group:
            for layout in reset:
                if waiting := [which for which in cluster.partitions() if layout.inputs and which[0] == layout.topic]:
                    logs = bounds_of(cluster, waiting)
                    group.move({which: log.end for which, log in logs.items()}, logs)
                delete_state(settings, cluster, group, layout.state.name)
            # Asked again, because the answer may have taken a while.
            if not (held := _hosts_that_hold(chosen, picture := desk.look(needs_hosts=False), desk, group)):
                group.move(offsets, bounds)
                desk.note("seek", what, author)
                return Outcome(lines=[moved])
        places = {host: [(*which, offsets[which]) for which in own] for host, own in held.items()}
        replies = desk.send(Order(kind="seek", what=what, hosts=list(places), offsets=places), author, picture)
        done = sum(len(own) for host, own in held.items() if name_of(host) in replies.answers)
        return desk.conclude(
            replies, [f"Moved at least {done} of {len(chosen)} partitions." if replies.failures else moved]
        )

    return Plan(lines, carry_out)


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


def _hosts_that_hold(
    chosen: list[PartitionId], picture: Picture, desk: Desk, group: Group
) -> dict[str, list[PartitionId]]:
    """By their ids. Empty for a stopped group. Raises Trouble unless each partition's host can be told."""
    held: dict[str, list[PartitionId]] = {}
    owners = {which: host for which, host in picture.owners.items() if host.standing == "reporting"}
    for which in owners.keys() & chosen:
        held.setdefault(owners[which].id, []).append(which)
    if not (elsewhere := set(chosen) - owners.keys()):
        return held
    members = group.members()
    if holders := [(each, own) for each in members if (own := sorted(elsewhere.intersection(each.partitions)))]:
        listed = "; ".join(f"{each} holds {', '.join(map(label, own[:8]))}" for each, own in holders[:4])
        why = desk.obstacle or "Those are silent, or not bound by the group's commands."
        raise Trouble(
            f"Other hosts hold {sum(len(own) for _, own in holders)} of these partitions, so nothing was changed: "
            f"{listed}. {why} Stop them, or run seek on each for its own partitions."
        )
    if members or desk.run_dir:
        raise Trouble(f"The group is running, but {label(min(elsewhere))} has no owner just now. Nothing was changed.")
    return {}


def _described(
    group: str,
    committed: dict[PartitionId, int | None],
    offsets: dict[PartitionId, int],
    bounds: dict[PartitionId, Bounds],
) -> list[str]:
    steps = {which: offsets[which] - (bounds[which].first if at is None else at) for which, at in committed.items()}
    rows = [
        (label(each), committed[each], offsets[each], max(by, 0), max(-by, 0)) for each, by in sorted(steps.items())
    ]
    table = table_lines([("PARTITION", "COMMITTED", "TO", "SKIPPED", "RUN AGAIN"), *rows])
    skipped, again = sum(row[3] for row in rows), sum(row[4] for row in rows)
    return [*table, f"Group {group} would skip {skipped:,} offsets, and run {again:,} again."]
