"""Closes the database connections that the app's import has left with an ORM. Each worker then opens its own."""

import gc
import sys

from kafkasup.shared.logs import logger


def close_pools() -> None:
    """Call after the import. It imports no library that the app has not."""
    for close in _close_django, _close_sqlalchemy:
        try:
            close()
        except Exception as error:
            logger.warning("The database connections that the app's import opened did not close: {!r}", error)


def _close_django() -> None:
    if "django.db" not in sys.modules or not sys.modules["django.conf"].settings.configured:
        return
    connections = sys.modules["django.db"].connections
    connections.close_all()
    # A pool fills itself on threads, so in a forked process it would stay empty. Django makes a new one when asked.
    for alias, settings in connections.settings.items():
        if settings["OPTIONS"].get("pool") and hasattr(connections[alias], "close_pool"):
            connections[alias].close_pool()


def _close_sqlalchemy() -> None:
    """Other kinds of pool hold a database in memory, which would be lost, or can close only on an event loop."""
    if (pools := sys.modules.get("sqlalchemy.pool")) is None:
        return
    for each in gc.get_objects():  # SQLAlchemy keeps no list of its engines.
        if issubclass(kind := type(each), pools.QueuePool) and not issubclass(kind, pools.AsyncAdaptedQueuePool):
            each.dispose()
