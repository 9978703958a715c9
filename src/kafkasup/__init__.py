"""Run a Kafka handler on every core. The public API is `__all__`, here and in `schemas`, `stores`, `testing`."""

from importlib import import_module
from typing import TYPE_CHECKING

from kafkasup import _compiled

_compiled.use_if_current()

from kafkasup.shared.api.app import App
from kafkasup.shared.api.context import Context
from kafkasup.shared.api.decoding import DecodeError
from kafkasup.shared.api.interceptors import DROP, DropOlderThan, Interceptor
from kafkasup.shared.api.outputs import SendError
from kafkasup.shared.api.record import Record
from kafkasup.shared.api.retry import Retry
from kafkasup.shared.api.state import Late, State, Timer, Window

if TYPE_CHECKING:
    from kafkasup.worker.standalone.follower import Follower
    from kafkasup.worker.standalone.producer import AsyncProducer, Producer
else:

    def __getattr__(name):
        """These load the Kafka client, which a supervisor must not have."""
        if (module := {"AsyncProducer": "producer", "Producer": "producer", "Follower": "follower"}.get(name)) is None:
            raise AttributeError(f"module 'kafkasup' has no attribute {name!r}")
        return getattr(import_module(f"kafkasup.worker.standalone.{module}"), name)


__all__ = [
    "DROP",
    "App",
    "AsyncProducer",
    "Context",
    "DecodeError",
    "DropOlderThan",
    "Follower",
    "Interceptor",
    "Late",
    "Producer",
    "Record",
    "Retry",
    "SendError",
    "State",
    "Timer",
    "Window",
]
