"""What one look at the supervisor, or at the broker, brings back."""

from collections.abc import Mapping
from typing import NamedTuple

from kafkasup.shared.ipc.lags import Lag
from kafkasup.shared.ipc.pauses import Pauses
from kafkasup.shared.ipc.states import StateViews
from kafkasup.supervisor.holders import Owned
from kafkasup.supervisor.overview import Overview
from kafkasup.worker.core.origin import PartitionId


class HostSample(NamedTuple):
    overview: Overview
    owned: Mapping[PartitionId, Owned]
    pauses: Pauses
    states: StateViews = StateViews()

    @property
    def at(self) -> float:
        return self.overview.at


class BrokerSample(NamedTuple):
    at: float
    lags: Mapping[PartitionId, Lag]
    owners: Mapping[PartitionId, str] | None
    """None if the group could not be described."""


class Samples(NamedTuple):
    """Those of late, the oldest first."""

    host: tuple[HostSample, ...]
    broker: tuple[BrokerSample, ...] = ()
    host_error: str = ""
    broker_error: str = ""
    """Each is set while the last look failed."""
