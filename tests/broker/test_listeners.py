import os
import signal
import time

import pytest

from tests.support.scene import keyed
from tests.support.waiting import wait_until

TELLING = """
    for name in ("assign", "revoke", "lost"):
        tell = lambda offsets, name=name: say(name, {number: at for (_, number), at in offsets.items()})
        getattr(app, f"on_{name}")(tell)
"""


@pytest.mark.long_unless(scheme=2)
def test_listeners_hear_of_assign_loss_and_revoke(scene, scheme):
    scene.topic(1)
    scene.write_app(TELLING)
    scene.produce(keyed(5, 5))
    supervisor = scene.start("--scheme", scheme, "--threads", 1, "-Xsession.timeout.ms=2000")
    scene.assert_promises()
    pid = supervisor.workers()[0]["pid"]
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: not scene.kafka.members(scene.group), "its session expires")
    os.kill(pid, signal.SIGCONT)
    scene.produce(keyed(2, 2))
    scene.assert_promises()
    wait_until(lambda: len(scene.said()) == 3, "it has the partition again")
    assert supervisor.stop() == 0
    assert [name for name, _ in scene.said()] == ["assign", "lost", "assign", "revoke"]
    assert (scene.said()[0][1], scene.said()[-1][1]) == ({"0": None}, {"0": 7})


@pytest.mark.long_unless(scheme=1)
def test_the_assign_listener_chooses_the_start_and_is_asked_again_if_it_fails(scene, scheme):
    topic = scene.topic(5)
    scene.write_app("""
        @app.on_assign
        def choose(offsets, context):
            starts = ["earliest", "latest", 3, "-90m", None] if (FOLDER / "mended").exists() else ["soon"] * 5
            return {which: starts[which[1]] for which in offsets}
    """)
    stamps = [int((time.time() - hours * 3600) * 1000) for hours in (3, 2, 1, 0)]
    scene.produce([{"partition": n, "timestamp": stamp} for n in range(5) for stamp in stamps])
    scene.kafka.set_offsets(scene.group, {(topic, n): 1 for n in range(5)})
    supervisor = scene.start("--scheme", scheme, "--threads", 1)
    supervisor.wait_for(lambda: "The start that choose chose must be" in supervisor.problems(), "a report")
    assert scene.history.runs() == []
    scene.open_gate("mended")
    scene.wait_no_lag()
    ran = [sorted(run.offset for run in scene.history.runs() if run.partition == n) for n in range(5)]
    assert ran == [[0, 1, 2, 3], [], [3], [2, 3], [1, 2, 3]]
