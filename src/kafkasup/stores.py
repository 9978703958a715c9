"""Effects that happen exactly once: a handler's `store`, and an outbox for web apps."""

from kafkasup.shared.api.store import Assignment, Fenced, Store
from kafkasup.shared.sql.outbox import Outbox
from kafkasup.shared.sql.tables import IdTable, OffsetTable

__all__ = ["Assignment", "Fenced", "IdTable", "OffsetTable", "Outbox", "Store"]
