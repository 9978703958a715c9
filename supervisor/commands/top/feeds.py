"""Looks at the supervisor and at the broker, each on a thread of its own, so that neither can freeze the screen."""

import threading
import time

import msgspec
from confluent_kafka import KafkaException

from kafkasup.shared.errors import Misconfigured, Trouble
from kafkasup.shared.ipc.pauses import Pauses, read_pauses
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.supervisor.commands.desks import settings_of_supervisor
from kafkasup.supervisor.commands.group import Group, GroupMember
from kafkasup.supervisor.commands.top.samples import BrokerSample, HostSample, Samples
from kafkasup.supervisor.commands.top.trends import RATE_OVER_S, TREND_OVER_S, recent
from kafkasup.supervisor.control import ask_for_overview, ask_if_running
from kafkasup.supervisor.holders import owned_partitions
from kafkasup.supervisor.hosts.picture import STATIC_ID
from kafkasup.supervisor.protocol import GetStatus
from kafkasup.supervisor.states import states_of

_SHORTEST_BROKER_INTERVAL_S = 1
"""Commits come no faster by default, and the broker serves others too."""


def owner_name(member: GroupMember, own_prefix: str) -> str:
    """Short enough for a column."""
    if match := STATIC_ID.fullmatch(member.name):
        return f"slot {match['slot']}" if match["prefix"] == own_prefix else f"{match['host']}/{match['slot']}"
    return member.host


class Feed:
    """Makes its first look at once, and raises Trouble if that fails. One thread at a time may call `look`."""

    def __init__(self, run_dir: RunDir, interval_s: float) -> None:
        self._run_dir = run_dir
        self._interval_s = interval_s
        self._host: tuple[HostSample, ...] = ()
        self._error = ""
        self._broker: _BrokerFeed | None = None
        self.look()

    def samples(self) -> Samples:
        assert self._broker is not None
        return Samples(self._host, self._broker.samples, self._error, self._broker.error)

    def look(self) -> None:
        run_dir, overview = self._run_dir, ask_for_overview(self._run_dir)
        try:
            pauses = read_pauses(run_dir, overview.group)
        except Misconfigured as error:
            pauses = Pauses(overview.group)
            overview.problems.append(str(error))
        sample = HostSample(overview, owned_partitions(overview, run_dir), pauses, states_of(overview, run_dir))
        earlier = self._host
        if self._broker is None or overview.pid != earlier[-1].overview.pid:
            # Another supervisor counts from zero, and may have another group.
            replaced, self._broker, earlier = self._broker, _BrokerFeed(run_dir, self._interval_s), ()
            if replaced is not None:
                replaced.end()
        self._broker.follow(list(overview.topics))
        self._host, self._error = recent((*earlier, sample), RATE_OVER_S), ""

    def keep_looking(self) -> None:
        threading.Thread(target=self._run, name="supervisor", daemon=True).start()

    def _run(self) -> None:
        while True:
            time.sleep(self._interval_s)
            try:
                self.look()
            except (Trouble, Misconfigured, OSError, msgspec.DecodeError) as error:
                self._error = "The supervisor has stopped." if self._has_stopped() else str(error)

    def _has_stopped(self) -> bool:
        try:
            return ask_if_running(self._run_dir.socket, GetStatus()) is None
        except Trouble:
            return False


class _BrokerFeed:
    def __init__(self, run_dir: RunDir, interval_s: float) -> None:
        self.samples: tuple[BrokerSample, ...] = ()
        self.error = ""
        self._topics: list[str] = []
        self._interval_s = max(interval_s, _SHORTEST_BROKER_INTERVAL_S)
        self._own_prefix = run_dir.member_prefix()
        self._has_topics, self._has_ended = threading.Event(), threading.Event()
        settings = settings_of_supervisor(run_dir)
        try:
            # Not on the new thread: a login may read relative paths, and `ask` changes the directory for a moment.
            group = Group.apart(settings)
        except (Misconfigured, KafkaException) as error:
            self.error = _cause(error)
        else:
            threading.Thread(target=self._run, args=(group,), name="broker", daemon=True).start()

    def follow(self, topics: list[str]) -> None:
        # Workers that are between two processes name no topics, and that is when the lag matters.
        if topics:
            self._topics = topics
            self._has_topics.set()

    def end(self) -> None:
        self._has_ended.set()
        self._has_topics.set()

    def _run(self, group: Group) -> None:
        self._has_topics.wait()
        while not self._has_ended.is_set():
            try:
                self.samples, self.error = recent((*self.samples, self._look(group)), TREND_OVER_S), ""
            except (Trouble, KafkaException) as error:
                self.error = _cause(error)
            self._has_ended.wait(self._interval_s)
        group.close()

    def _look(self, group: Group) -> BrokerSample:
        lags = {(each.topic, each.number): each for each in group.lags(self._topics)}
        at = time.monotonic()
        try:
            owners = {
                which: owner_name(each, self._own_prefix) for each in group.members() for which in each.partitions
            }
        except Trouble:
            owners = None
        return BrokerSample(at, lags, owners)


def _cause(error: Exception) -> str:
    return f"{error.args[0].str()}." if isinstance(error, KafkaException) else str(error)
