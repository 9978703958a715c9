"""A store that was given an AsyncEngine or an async_sessionmaker. It runs the plain code on their plain halves."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from sqlalchemy import Engine
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, async_sessionmaker

from kafkasup.shared.sql.awaited import OwnLoop
from kafkasup.shared.sql.database import Database
from kafkasup.shared.sql.engines import borrowed
from kafkasup.shared.sql.sessions import in_session

T = TypeVar("T")


class AsyncEngineDatabase(Database):
    is_async = True

    def __init__(self, given: AsyncEngine | async_sessionmaker[Any]) -> None:
        super().__init__()
        self._given, self._own = given, OwnLoop()
        self._handlers_loop: asyncio.AbstractEventLoop | None = None

    def run(self, work: Callable[[], T]) -> T:
        return self._own.run(work)

    @contextmanager
    def transaction(self, *, for_handler: bool) -> Iterator[Any]:
        # Looked up each time, because an app may bind its sessionmaker in a start hook.
        engine = self._given if isinstance(self._given, AsyncEngine) else self._given.kw.get("bind")
        if not isinstance(engine, AsyncEngine):
            raise TypeError(
                "A store's async_sessionmaker must be bound to an engine, as in async_sessionmaker(engine)."
            )
        with borrowed(self._for_this_loop(engine.sync_engine), for_handler=for_handler) as transaction:
            self._current.set(transaction.db)
            connection = AsyncConnection(engine, transaction.connection)
            if for_handler and not isinstance(self._given, AsyncEngine):
                session = self._given(bind=connection, join_transaction_mode="control_fully")
                with session.sync_session:
                    yield from in_session(session.sync_session, transaction, session)
            else:
                yield connection
                transaction.allow_commit()
                transaction.connection.commit()

    def close(self) -> None:
        self._own.close(lambda: vars(self._local).pop("engine").dispose())

    def _for_this_loop(self, engine: Engine) -> Engine:
        if self._own.is_running:
            if not hasattr(self._local, "engine"):
                self._local.engine = Engine(engine.pool.recreate(), engine.dialect, engine.url)
            own: Engine = self._local.engine
            return own
        before, self._handlers_loop = self._handlers_loop, asyncio.get_running_loop()
        if before not in (None, self._handlers_loop):  # It was renewed, and the pool's connections were the old one's.
            engine.dispose(close=False)
        return engine
