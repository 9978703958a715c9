"""How a command gets to the cluster, and learns which topics to ask about."""

from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from kafkasup.shared.api.targets import Target
from kafkasup.shared.config.client_check import check_with_client
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.config.topic_names import is_name
from kafkasup.shared.errors import Misconfigured, Trouble
from kafkasup.shared.logs import set_up_logging
from kafkasup.supervisor.hosts.desk import Desk
from kafkasup.worker.app.loader import load_program
from kafkasup.worker.app.routes import Subscription
from kafkasup.worker.core.origin import PartitionId, label
from kafkasup.worker.kafka.cluster import Cluster
from kafkasup.worker.kafka.log_bounds import Bounds
from kafkasup.worker.problems import Problems

T = TypeVar("T")


def reach(settings: Settings, subscription: Subscription) -> Cluster:
    """It does not wait for things to mend. Raises Trouble or Misconfigured."""
    problems = Problems(log=False)
    cluster = Cluster(settings, subscription, problems)
    cluster.look()
    if cluster.in_trouble:
        text = " ".join(each.text for each in problems.current()) or "There is no topic to read."
        if "brokers" not in settings.named and not (settings.is_embedded or cluster.topics):
            text += " No brokers are set. To send and tail with no Kafka, run kafkasup dev in this folder first."
        raise Trouble(text)
    return cluster


def reach_cluster(settings: Settings) -> Cluster:
    """For a command that needs none of the app's topics. Raises Trouble or Misconfigured."""
    problems = Problems(log=False)
    (cluster := Cluster(settings, Subscription(["^$"], settings), problems)).look()
    if not cluster.has_answered:
        raise Trouble(" ".join(each.text for each in problems.current()))
    return cluster


def reach_topic(settings: Settings, topic: str, first: Callable[[], None] | None = None) -> Cluster:
    """For a command that is given one topic. `first` runs before the cluster is asked about it."""
    if not is_name(topic):
        raise Misconfigured(f"{topic!r} is no topic name. Those have letters, digits, '.', '_' and '-'.")
    set_up_logging(settings.log_format, "error", None)
    check_with_client(settings)
    if first is not None:
        first()
    return reach(settings, Subscription([topic], settings))


def subscription_of(settings: Settings) -> Subscription:
    """The app is imported only if it has to say which topics it reads. With no app at hand, the hosts can say."""
    if all(each.topics for each in settings.of_each_set()):
        return Subscription(settings.of_all_sets().topics, settings)
    if "app" not in settings.named and not (Path("app.py").exists() or Path("app").exists()):
        with closing(Desk(settings, None)) as desk:
            if topics := desk.look().topics:
                return Subscription(list(topics), settings)
    return load_program(settings.of_all_sets()).routes


def bounds_of(cluster: Cluster, partitions: list[PartitionId]) -> dict[PartitionId, Bounds]:
    """Raises Trouble."""
    return _of_all(cluster.logs.bounds(partitions), partitions)


def offsets_of(
    cluster: Cluster, target: Target, bounds: Mapping[PartitionId, Bounds], *, sees_all: bool = False
) -> dict[PartitionId, int]:
    """Raises Trouble."""
    if cluster.is_embedded and isinstance(target, datetime):
        raise Trouble("The embedded cluster cannot look a record up by its time. Give earliest, or an offset.")
    return _of_all(cluster.logs.offsets_of(dict.fromkeys(bounds, target), bounds, sees_all=sees_all), bounds)


def _of_all(answers: dict[PartitionId, T], asked: Collection[PartitionId]) -> dict[PartitionId, T]:
    if silent := [each for each in asked if each not in answers]:
        raise Trouble(f"{label(silent[0])} does not answer. Try again.")
    return {each: answers[each] for each in asked}
