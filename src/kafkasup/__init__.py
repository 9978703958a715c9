"""Run a Kafka handler on every core. The names in `__all__` are the whole public API."""

from kafkasup.shared.app import App, Context
from kafkasup.shared.record import Record

__all__ = ["App", "Context", "Record"]
