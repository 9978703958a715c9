import pytest

from tests.support.scene import keyed
from tests.support.waiting import wait_until

NEVER = "--commit-interval", 3600
TELLING = """
    from kafkasup import Interceptor
    class Tell(Interceptor):
        def on_record(self, record):
            say("record", record.partition, record.offset)
        def on_commit(self, offsets, error):
            if error is None:
                for (_, partition), offset in offsets.items():
                    say("commit", partition, offset)
    app.intercept(Tell())
"""


@pytest.mark.parametrize(("mode", "most"), [("record", 1), ("partition", 10), ("batch", 10)])
@pytest.mark.long_unless(scheme=2, most=1)
def test_a_sync_mode_never_runs_further_ahead_of_the_broker_than_its_unit(scene, scheme, mode, most):
    scene.topic(3)
    scene.write_app(TELLING)
    scene.produce(keyed(1, 1, fail=2) + keyed(150, 30))
    threads = 1 if scheme == 1 else 4
    scene.start("--scheme", scheme, "--threads", threads, "--commit-mode", mode, "-Xmax.poll.records=10", *NEVER)
    scene.assert_promises()
    uncommitted, peak = set(), 0
    for kind, partition, offset in scene.said():
        if kind == "commit":
            uncommitted -= {(partition, before) for before in range(offset)}
        else:
            uncommitted.add((partition, offset))
            own = [each for each in uncommitted if each[0] == partition or mode == "batch" or scheme == 1]
            peak = max(peak, len(own))
    # The round of the record that is tried again stays open beside the next.
    assert most <= peak <= most * (1 if scheme == 2 and mode != "batch" else 2)


@pytest.mark.long_unless(scheme=2)
def test_commit_every_leaves_fewer_than_that_uncommitted(scene, scheme):
    topic = scene.topic(1)
    scene.start("--scheme", scheme, "--threads", 1, "--commit-every", 50, *NEVER).wait_running()
    wait_until(scene.committed, "the partition is claimed")
    scene.wait_finished(scene.produce(keyed(49, 5)))
    assert scene.committed() == {(topic, 0): 0}
    scene.produce(keyed(1, 1))
    scene.assert_promises()


@pytest.mark.long_unless(scheme=1)
def test_a_handler_can_ask_for_a_commit(scene, scheme):
    topic = scene.topic(1)
    scene.write_app("""
        app = App()
        @app.handler()
        def asking(record, context):
            if record.offset == 10:
                context.commit()
            handle(record)
    """)
    scene.start("--scheme", scheme, "--threads", 1, *NEVER)
    scene.wait_finished(scene.produce(keyed(10, 1)))
    assert scene.committed() == {(topic, 0): 0}
    scene.produce(keyed(1, 1, sleep=0.3))
    scene.assert_promises()
