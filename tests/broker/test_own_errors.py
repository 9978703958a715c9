"""An error in kafkasup's own code costs its worker, and leaves no key standing."""

import pytest

from tests.support.pipeline import Pipeline
from tests.support.scene import keyed
from tests.support.supervisor import JSON

BREAKS_ONCE = """
    from sending_app import *
    from kafkasup.worker.core import outbox, triage
    from kafkasup.worker.sink import giving_up, outcomes, sender

    def break_once(owner, name):
        def broken(*arguments, right=getattr(owner, name)):
            if not (recording_app.FOLDER / "broke").exists():
                (recording_app.FOLDER / "broke").touch()
                raise ZeroDivisionError
            return right(*arguments)

        setattr(owner, name, broken)

    break_once({})
"""


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("app", "flag", "place"),
    [
        long("app", "--scheme=2", "triage.Triage, 'failed'"),
        ("async_app", "--scheme=2", "triage.Triage, 'failed'"),
        ("app", "--scheme=1", "triage.Triage, 'failed'"),
        long("async_app", "--scheme=2", "outbox.Outbox, 'keeps'"),
        long("app", "--scheme=2", "giving_up.GivingUp, '_begin'"),
        long("app", "--scheme=2", "sender, 'outputs_of'"),
        long("app", "--exactly-once", "outcomes.Outcomes, 'delivered'"),
    ],
)
def test_the_next_process_finishes_every_record(scene, app, flag, place):
    pipeline = Pipeline(scene, is_exact=flag == "--exactly-once", partitions=1)
    scene.write_app(BREAKS_ONCE.format(place))
    poison = scene.produce(keyed(1, 1, poison="invalid"))
    scene.produce(keyed(50, 5))
    supervisor = pipeline.start(flag, "--threads", 2, *JSON, app=f"app:{app}")
    pipeline.assert_promises(poison, repeats=100)
    assert supervisor.workers()[0]["restarts"] == 1
    assert "ZeroDivisionError" in supervisor.log()
    assert supervisor.events("cut_off") == []
