"""A consumer that follows an operator's pauses."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from kafkasup.shared.ipc.pauses import Pauses
from kafkasup.worker.assignments import Assignments
from kafkasup.worker.core.partition import State
from kafkasup.worker.orders import Orders
from tests.support.bare_core import BareCore


@pytest.mark.parametrize(("is_paused_again", "state"), [(False, State.ACTIVE), (True, State.PAUSED)])
def test_a_resume_does_not_undo_a_pause_that_comes_while_it_waits_for_the_lock(is_paused_again, state):
    bare, orders = BareCore(), Orders()
    bare.core.pause(partition := bare.open(), True)
    paused = Pauses("").adding(partition.id[0], [])

    @contextmanager
    def lock():
        if is_paused_again:
            orders.update(paused, frozenset())
        yield bare.core

    feeds, intake = {partition.id: SimpleNamespace(partition=partition)}, SimpleNamespace(interrupt=list)
    source = SimpleNamespace(feeds=feeds, intake=intake)
    Assignments.follow(SimpleNamespace(core=lock(), source=source, _pauses=paused), orders)
    assert partition.state is state
