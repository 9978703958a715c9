"""Makes the repartition topics, before this worker subscribes to them."""

from functools import partial

from kafkasup.shared.clock import Clock
from kafkasup.worker.app.routes import Routes
from kafkasup.worker.kafka.cluster import Cluster, Topic
from kafkasup.worker.kafka.own_topics import create_repartition
from kafkasup.worker.problems import Problems

_RETRY_S = 0.02


class Repartitions:
    def __init__(self, routes: Routes, cluster: Cluster, clock: Clock, problems: Problems) -> None:
        self._routes, self._cluster, self._clock, self._problems = routes, cluster, clock, problems
        self._layouts = [routes.layouts[name] for name in routes.internal]

    @property
    def do_exist(self) -> bool:
        return all(each.topic in self._cluster.topics for each in self._layouts)

    def serve(self) -> None:
        """Until they exist."""
        cluster = self._cluster
        while not self.do_exist:
            for layout in self._layouts if cluster.has_looked else ():
                if isinstance(cluster.describe([layout.topic])[layout.topic], Topic):
                    continue
                inputs = cluster.partitions_of(layout.inputs, partial(self._routes.leads_to, layout))
                if inputs and (why := create_repartition(cluster, layout.topic, inputs).refusal):
                    text = (
                        f"State {layout.state.name} needs topic {layout.topic}, which cannot be created ({why}). "
                        "kafkasup check says what it has to be like."
                    )
                    self._problems.report(("topic", layout.topic), text, lasts_s=5, event="state_held")
                    self._clock.sleep(2)
            self._clock.sleep(0.5 if cluster.in_trouble else _RETRY_S)
