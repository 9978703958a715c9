"""Keeps a picture of the group fresh on a thread, with its lag and its rates, for `top` and the console."""

import threading
import time
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from confluent_kafka import KafkaException

from kafkasup.shared.errors import Misconfigured, Trouble
from kafkasup.shared.ipc.lags import Lag
from kafkasup.supervisor.commands.group import Group
from kafkasup.supervisor.hosts.desk import Desk
from kafkasup.supervisor.hosts.picture import Picture
from kafkasup.supervisor.hosts.rates import Moment, Rates
from kafkasup.worker.core.origin import PartitionId

_LOOK_EVERY_S, _MOMENT_EVERY_S, _MOMENTS = 1, 2, 900


class Sight(NamedTuple):
    picture: Picture | None = None
    at: float = 0.0
    """When that was seen, by the wall clock."""
    error: str = ""
    """Why the last look has failed."""
    rates: Mapping[str, float] = {}
    """Records a second, by the host's id."""


class Watch:
    """Its fields are replaced, never changed, except that `moments` grows."""

    def __init__(self, desk: Desk, *, reads_lag: bool) -> None:
        self.sight, self.lag_error = Sight(), ""
        self.lags: dict[PartitionId, Lag] | None = None
        self.moments: deque[Moment] = deque(maxlen=_MOMENTS)
        self._desk, self._rates, self._ended = desk, Rates(), threading.Event()
        threading.Thread(target=self._keep_looking, name="group", daemon=True).start()
        if reads_lag:
            threading.Thread(target=self._keep_reading_lag, name="lag", daemon=True).start()

    def end(self) -> None:
        self._ended.set()

    def look(self) -> None:
        try:
            picture = self._desk.look()
        except (Trouble, Misconfigured, KafkaException, OSError) as error:
            self.sight = self.sight._replace(error=str(error))
        else:
            self.sight = Sight(picture, time.time(), "", self.sight.rates)

    def _keep_looking(self) -> None:
        while True:
            self.look()
            sight, now = self.sight, time.time()
            if (
                sight.picture
                and not sight.error
                and now >= (self.moments[-1].at if self.moments else 0) + _MOMENT_EVERY_S
            ):
                lag = None if self.lags is None or self.lag_error else sum(e.records or 0 for e in self.lags.values())
                self.moments.append(self._rates.add(sight.picture, lag, now))
                self.sight = self.sight._replace(rates=self._rates.by_host)
            if self._ended.wait(_LOOK_EVERY_S):
                return

    def _keep_reading_lag(self) -> None:
        group, topics = None, list[str]()
        while not self._ended.wait(_LOOK_EVERY_S if topics else 0.1):
            # Hosts that have stopped name no topics, and that is when the lag matters.
            topics = (
                list(self.sight.picture.topics if self.sight.picture else ()) or topics or [*self._desk.settings.topics]
            )
            try:
                group = group or Group.apart(self._desk.settings)
                self.lags, self.lag_error = {(e.topic, e.number): e for e in group.lags(topics)} if topics else None, ""
            except (Trouble, Misconfigured, KafkaException) as error:
                self.lag_error = str(error)
