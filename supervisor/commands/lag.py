"""`kafkasup lag`. It needs the broker, and no running supervisor."""

import json
from contextlib import closing

from kafkasup.shared.logs import printable, set_up_logging
from kafkasup.shared.settings import Settings
from kafkasup.supervisor.commands.tables import print_table
from kafkasup.worker.kafka.client_check import check_with_client
from kafkasup.worker.kafka.cluster import reach
from kafkasup.worker.kafka.group import Group
from kafkasup.worker.loader import subscription_of


def print_lag(settings: Settings, *, as_json: bool) -> None:
    set_up_logging(settings.log_format, "error", None)
    check_with_client(settings)
    cluster = reach(settings, subscription_of(settings))
    with closing(Group(settings, cluster)) as group:
        lags = {(each.topic, each.number): each for each in group.lags(cluster.wanted)}
        owners = {which: name for name, partitions in group.members() for which in partitions}
        rows = [
            {
                "topic": which[0],
                "partition": which[1],
                **{name: getattr(lags.get(which), name, None) for name in ("committed", "end")},
                "lag": lags[which].records if which in lags else None,
                "owner": owners.get(which),
            }
            for which in group.partitions()
        ]
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    print_table([[name.upper() for name in rows[0]], *(list(row.values()) for row in rows)])
    unknown = sum(row["lag"] is None for row in rows)
    note = f" That leaves out {unknown} with no commit or no leader." if unknown else ""
    total = sum(each.records or 0 for each in lags.values())
    print(f"Group {printable(settings.group)} lags by {total:,} on {len(rows)} partitions.{note}")
