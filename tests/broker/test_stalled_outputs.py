"""One partition of the output topic takes no writes."""

import pytest

from kafkasup.worker.kafka.stalls import partition_of
from tests.support.pipeline import Pipeline
from tests.support.scene import keyed
from tests.support.waiting import wait_until


@pytest.mark.long
@pytest.mark.parametrize("replicas", [[3], [1, 3]], ids=["no leader", "too few in sync"])
def test_only_the_records_that_send_there_wait(cluster_scene, is_exact, replicas):
    scene, kafka = cluster_scene, cluster_scene.kafka
    pipeline = Pipeline(scene, is_exact=is_exact)
    scene.topics[0] = pipeline.source = kafka.create_topic(2, replicas=[[1, 2], [2, 1]])
    others = [1, 2][: len(replicas)]
    pipeline.out = kafka.create_topic(3, replicas=[others, others, replicas], min_insync_replicas=str(len(replicas)))
    supervisor = pipeline.start()
    pipeline.wait_for_outputs(scene.produce(keyed(30, 30)))

    def sent_elsewhere():
        return {record for number in (0, 1) for record in pipeline.records_in(number)}

    kafka.broker.kill(3)
    records = [*keyed(90, 30), *[{"value": {}}] * 20]
    unhindered = {
        place
        for place, record in zip(scene.produce(records), records, strict=True)
        if "key" not in record or partition_of(record["key"].encode(), 3) != 2
    }
    assert 20 < len(unhindered) < len(records)
    wait_until(lambda: unhindered <= sent_elsewhere(), lambda: f"outputs of {unhindered - sent_elsewhere()}", 90)
    supervisor.wait_for(lambda: "Unwritable" in supervisor.problems(), "status says why some wait")
    kafka.broker.restore()
    pipeline.assert_promises(repeats=500)
