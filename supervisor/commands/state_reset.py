"""`kafkasup state reset`. The group has to be stopped, since a worker's memory would put the state back."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from itertools import groupby

import msgspec

from kafkasup.shared.api.outputs import FRAMING_BYTES, Output
from kafkasup.shared.clock import Clock
from kafkasup.shared.config.client_check import check_with_client
from kafkasup.shared.config.producer_settings import outputs_config
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Trouble
from kafkasup.shared.logs import printable, set_up_logging
from kafkasup.supervisor.commands.changelog import Changelog
from kafkasup.supervisor.commands.group import Group
from kafkasup.supervisor.commands.reach import reach, subscription_of
from kafkasup.supervisor.hosts.desk import Author, Desk
from kafkasup.worker.app.layouts import REPARTITION, mark_of, own_topic
from kafkasup.worker.core.changes import Change
from kafkasup.worker.core.metadata import Commit
from kafkasup.worker.core.origin import PartitionId
from kafkasup.worker.kafka.cluster import Cluster, Topic
from kafkasup.worker.kafka.destinations import Destinations
from kafkasup.worker.kafka.member import MemberBroken
from kafkasup.worker.kafka.transactor import Transactor
from kafkasup.worker.kafka.writer import Writer, deliver
from kafkasup.worker.state.entries import HEAD_KEY, after_changes, changed


def reset(settings: Settings, name: str, key: str | None, confirm: Callable[[], bool]) -> None:
    set_up_logging(settings.log_format, "error", None)
    check_with_client(settings)
    cluster = reach(settings, subscription_of(settings))
    changelog = Changelog(settings, cluster, name)
    with closing(Group(settings, cluster)) as group:
        require_stopped(group, settings)
        if key is not None or not _marked(settings, cluster, group, name):
            changelog.require()
        what = f"all of state {name}" if key is None else f"key {printable(key)} of state {name}"
        print(f"This deletes {what} for good, with its timers and open windows. The group's offsets stay.")
        if not confirm():
            raise Trouble("Nothing was changed.")
        require_stopped(group, settings)
        if key is None:
            delete_state(settings, cluster, group, name)
        else:
            _delete_key(settings, cluster, changelog, os.fsencode(key))
    with closing(Desk(settings, None)) as desk:
        desk.note("reset", f"delete {what}", Author.here(None))
    print(f"Deleted {what}.")


def require_stopped(group: Group, settings: Settings) -> None:
    if members := group.members():
        raise Trouble(
            f"A state can be reset only while its group is stopped, and {settings.group} has {len(members)} members, "
            f"such as {members[0]}. Run kafkasup stop on each host. Nothing was changed."
        )


def delete_state(settings: Settings, cluster: Cluster, group: Group, name: str) -> None:
    """Half of this makes the workers wait, and doing it again does the rest. A member that joins gets it refused."""
    if marked := _marked(settings, cluster, group, name):
        group.commit({which: replace(commit, mark=0, time=0) for which, commit in marked.items()})
    topic = Changelog(settings, cluster, name).topic
    if why := cluster.delete_topics([topic]):
        raise Trouble(f"Cannot delete topic {topic}: {why}. Until it is deleted, the group waits for its state.")


def _marked(settings: Settings, cluster: Cluster, group: Group, name: str) -> dict[PartitionId, Commit]:
    own = cluster.describe([topic := own_topic(settings.group, name, REPARTITION)])[topic]
    partitions = {*group.partitions(), *((topic, n) for n in range(own.partitions if isinstance(own, Topic) else 0))}
    commits = {which: each.commit for which, each in group.last_commits(sorted(partitions)).items()}
    return {which: commit for which, commit in commits.items() if commit and commit.mark == mark_of(name)}


def _delete_key(settings: Settings, cluster: Cluster, changelog: Changelog, key: bytes) -> None:
    records = []
    for number, own in groupby(list(changelog.entries(lambda each: each == key)), lambda each: each.number):
        changes = [changed(Change(e.entry_key, e.value, len(e.entry_key) + len(e.value)), None) for e in own]
        head = msgspec.json.encode(
            after_changes(changelog.heads[number], changes, changes, changelog.heads[number].offset)
        )
        pairs = [*((each.key, None) for each in changes), (HEAD_KEY, head)]
        records += [Output(changelog.topic, v, k, FRAMING_BYTES + len(k), partition=number) for k, v in pairs]
    if not records:
        raise Trouble(f"State {changelog.state} has nothing for that key. Nothing was changed.")
    destinations, config = Destinations(settings, cluster.describe_destinations, Clock()), outputs_config
    with closing(
        Transactor(Writer(config(settings, f"{settings.group}-reset"), cluster.producer, destinations), Clock())
    ) as own_writer:
        try:
            deliver(own_writer.write, records)
        except MemberBroken as doubt:
            raise Trouble(f"{doubt}. kafkasup state get will show.") from None
