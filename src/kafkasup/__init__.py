"""Run a Kafka handler on every core. The public API is `__all__`, here and in `schemas`, `stores`, `testing`."""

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

__all__ = [
    "DROP",
    "App",
    "Context",
    "DecodeError",
    "DropOlderThan",
    "Interceptor",
    "Late",
    "Record",
    "Retry",
    "SendError",
    "State",
    "Timer",
    "Window",
]
