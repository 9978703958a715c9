"""Where outputs go: to the cluster that is read, or to the one that `[producer]` names."""

from typing import NamedTuple

from kafkasup.shared.clock import Clock
from kafkasup.shared.config.producer_settings import for_outputs
from kafkasup.shared.config.settings import Settings
from kafkasup.worker.app.routes import Subscription
from kafkasup.worker.kafka.cluster import Cluster
from kafkasup.worker.kafka.destinations import Destinations
from kafkasup.worker.problems import Problems


class Outlet(NamedTuple):
    settings: Settings
    cluster: Cluster
    destinations: Destinations


def outlet_of(settings: Settings, cluster: Cluster, destinations: Destinations, clock: Clock) -> Outlet:
    """The arguments are those of the cluster that is read."""
    if (own := for_outputs(settings)) is settings:
        return Outlet(settings, cluster, destinations)
    other = Cluster(own, Subscription((), own), Problems(log=False))
    return Outlet(own, other, Destinations(own, other.describe_destinations, clock))
