"""A backfill's states are its own. It ends only once they have had all their records, and fired what was due."""

import math
import time

from kafkasup.shared.config.settings import Settings
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.ipc.states import ShardView
from kafkasup.supervisor.commands.group import Group
from kafkasup.supervisor.control import ask_for_overview
from kafkasup.supervisor.states import states_of
from kafkasup.worker.app.loader import Program, program_of
from kafkasup.worker.kafka.cluster import Cluster

_STILL_FOR_S = 2.0
"""Workers ask for the time, and show their states, several times within this."""


class OwnStates:
    def __init__(self, program: Program, settings: Settings, directory: RunDir, group: Group, cluster: Cluster) -> None:
        """The `settings` have the backfill's group."""
        routes = program_of(program.app, settings).routes
        self._layouts = [each for each in routes.layouts.values() if each.topic in routes.names]
        self._directory, self._group, self._cluster = directory, group, cluster
        self._seen: list[ShardView] = []
        self._still_since, self._looked_at = math.inf, 0.0

    @property
    def are_done(self) -> bool:
        return not self._layouts or self._looked_at > self._still_since + _STILL_FOR_S

    def look(self) -> None:
        """Call once the range is committed. Raises Trouble."""
        since, self._still_since, self._looked_at = self._still_since, math.inf, time.monotonic()
        topics = self._cluster.describe([each.topic for each in self._layouts])
        lags = self._group.lags([each.topic for each in self._layouts if each.inputs])
        shards = states_of(ask_for_overview(self._directory), self._directory).shards
        is_whole = len(shards) == sum(getattr(each, "partitions", math.inf) for each in topics.values())
        if is_whole and all(each.is_at_rest for each in shards) and not any(e.records or e.withheld for e in lags):
            self._still_since = min(since if shards == self._seen else math.inf, self._looked_at)
        self._seen = shards
