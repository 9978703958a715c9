"""The part of a transaction that changes the keys' state."""

from kafkasup.shared.api.outputs import Output
from kafkasup.worker.core.partition import Partition
from kafkasup.worker.core.sending import Collected
from kafkasup.worker.kafka.cluster import Cluster, Topic
from kafkasup.worker.kafka.member import Offsets
from kafkasup.worker.kafka.writer import is_refused, refusal_of
from kafkasup.worker.state.restorer import count_has_changed
from kafkasup.worker.state.shard import Shard, Update


class Updates:
    def __init__(self, collected: Collected, offsets: Offsets | None = None) -> None:
        self._shards: dict[Partition, Shard] = {each: each.origin.shard for each in collected if each.origin.shard}
        self._has_effects = {each for each in self._shards if collected[each]}
        self._updates: dict[Shard, Update] = {}
        self._records: dict[Shard, list[Output]] = {}
        for partition, shard in self._shards.items():
            offset = offsets[partition.id].progress.commit_point if offsets else 0
            if (update := shard.update_for(collected[partition], offset)) is not None:
                self._updates[shard] = update

    def records(self) -> list[Output]:
        self._records = {shard: shard.records_of(update) for shard, update in self._updates.items()}
        return [record for own in self._records.values() for record in own]

    def check_partitions(self, cluster: Cluster) -> None:
        """A key that seems new may have come from another partition, if its topic has just been given more."""
        unsure = [self._shards[each] for each in self._has_effects if self._shards[each].take_new_keys()]
        topics = cluster.describe({each.layout.topic for each in unsure if not each.layout.inputs})
        for shard in unsure:
            if isinstance(topic := topics.get(shard.layout.topic), Topic) and topic.partitions > shard.head.partitions:
                shard.give_up(count_has_changed(shard.layout, topic.partitions, shard.head.partitions))

    def note_refusals(self) -> None:
        for shard, records in self._records.items():
            if refused := next(filter(is_refused, records), None):
                shard.give_up(f"its changelog takes no writes. {str(refusal_of(refused)).rstrip('.')}")

    def failed(self) -> list[Partition]:
        """Those whose effects must not be written."""
        return [
            each
            for each, shard in self._shards.items()
            if shard.failure and (each in self._has_effects or shard.is_new)
        ]

    def save(self, transactional_id: str) -> None:
        for shard, update in self._updates.items():
            shard.save(update, transactional_id)
