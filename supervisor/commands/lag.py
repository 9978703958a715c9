"""`kafkasup lag`. It needs the broker, and no running supervisor."""

import json
from contextlib import closing

from kafkasup.shared.config.client_check import check_with_client
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.ipc.lags import explain_open_transaction
from kafkasup.shared.logs import printable, set_up_logging
from kafkasup.supervisor.commands.group import Group
from kafkasup.supervisor.commands.reach import reach, subscription_of
from kafkasup.supervisor.commands.tables import print_table
from kafkasup.worker.core.origin import label


def print_lag(settings: Settings, *, as_json: bool) -> None:
    set_up_logging(settings.log_format, "error", None)
    check_with_client(settings)
    cluster = reach(settings, subscription_of(settings))
    with closing(Group(settings, cluster)) as group:
        lags = {(each.topic, each.number): each for each in group.lags(cluster.wanted)}
        owners = {which: str(member) for member in group.members() for which in member.partitions}
        rows = [
            {
                "topic": which[0],
                "partition": which[1],
                **{name: getattr(lags.get(which), name, None) for name in ("committed", "end")},
                "lag": lags[which].records if which in lags else None,
                "owner": owners.get(which),
                "withheld": lags[which].withheld if which in lags else None,
            }
            for which in group.partitions()
        ]
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    columns = "topic", "partition", "committed", "end", "lag", "owner"
    print_table([[name.upper() for name in columns], *([row[name] for name in columns] for row in rows)])
    total = sum(each.records or 0 for each in lags.values())
    print(f"Group {printable(settings.group)} lags by {total:,} on {len(rows)} partitions.")
    if by_policy := sum(each.start is not None for each in lags.values()):
        print(f"{by_policy} of them have no offset to go on from, and count from where a worker would start.")
    if unknown := sum(row["lag"] is None for row in rows):
        print(f"That leaves out {unknown} with no leader, or with nowhere to start.")
    if unread := [label(which) for which in cluster.partitions() if owners and which not in owners]:
        print(f"The group is running, but these have no owner just now: {', '.join(unread)}.")
    for which, each in lags.items():
        if each.withheld:
            print(explain_open_transaction(label(which), each.end, each.end + each.withheld))
