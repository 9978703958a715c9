"""Run a Kafka handler on every core. The public API is `__all__`, here and in `stores` and `testing`."""

from kafkasup.shared.app import App
from kafkasup.shared.context import Context
from kafkasup.shared.decoding import DecodeError
from kafkasup.shared.interceptors import DROP, DropOlderThan, Interceptor
from kafkasup.shared.record import Record

__all__ = ["DROP", "App", "Context", "DecodeError", "DropOlderThan", "Interceptor", "Record"]
