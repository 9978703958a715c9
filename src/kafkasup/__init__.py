"""Run a Kafka handler on every core. The names in `__all__` and `kafkasup.testing` are the public API."""

from kafkasup.shared.app import App, Context
from kafkasup.shared.decoding import DecodeError
from kafkasup.shared.interceptors import DROP, DropOlderThan, Interceptor
from kafkasup.shared.record import Record

__all__ = ["DROP", "App", "Context", "DecodeError", "DropOlderThan", "Interceptor", "Record"]
