"""How a handler with some options judges an error."""

import pytest

from kafkasup import App
from kafkasup.worker.app.fault import whose_fault


def fault_of(error, **options):
    app = App()
    app.handler("t", **options)(lambda record: None)
    return whose_fault(error, app._handlers[0])


def raised_by(call, *arguments):
    with pytest.raises(Exception) as raised:
        call(*arguments)
    return raised.value
