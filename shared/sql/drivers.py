"""A store that was given a function. Each thread has a connection of its own, and each async call one that is free."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from kafkasup.shared.sql.database import Database, dialect_named, dialect_of_driver, is_in_transaction
from kafkasup.shared.sql.dialect import NOT_COMMITTED, Dialect

if TYPE_CHECKING:
    from kafkasup.shared.sql.awaited import OwnLoop

T = TypeVar("T")


class _IsAsync(TypeError):
    pass


class DriverDatabase(Database):
    """Only a call of the function shows whether its driver is async."""

    is_async = None

    def __init__(self, connect: Callable[[], Any]) -> None:
        super().__init__()
        self._connect = connect
        self._own: OwnLoop | None = None

    def run(self, work: Callable[[], T]) -> T:
        if self._own is None:
            with suppress(_IsAsync):
                return work()
            from kafkasup.shared.sql.awaited import OwnLoop

            self._own = self._own or OwnLoop()
        return self._own.run(work)

    @contextmanager
    def transaction(self, *, for_handler: bool) -> Iterator[Any]:
        free, is_usable = self._free(), True
        # A task or thread that has outlived its attempt may have begun a transaction. Ours would be a savepoint in it.
        while free and hasattr(free[-1].driver, "pgconn") and is_in_transaction(free[-1].driver):
            _close(free.pop())
        self._current.set(db := free.pop() if free else self._open())
        try:
            if for_handler and hasattr(db.driver, "pgconn"):
                yield from _in_psycopg_block(db)
            else:
                db.begin(is_guarded=for_handler)
                yield db.driver
                db.finish()
            db.connection.commit()
            db.restore()
        except BaseException:
            is_usable = False
            with suppress(Exception):
                db.roll_back()
                db.restore()
                is_usable = db.driver is db.connection  # What `gather` has left running must write nothing more.
            raise
        finally:
            free.append(db) if is_usable else _close(db)

    def close(self) -> None:
        def close_all() -> None:
            while free := self._free():
                _close(free.pop())

        close_all() if self._own is None else self._own.close(close_all)

    def _free(self) -> list[Dialect]:
        """This thread's connections that are in no transaction, of its running loop if it has one."""
        loop, known = asyncio._get_running_loop(), vars(self._local).setdefault("free", {})
        for ended in [each for each in known if each is not None and each.is_closed()]:
            del known[ended]
        free: list[Dialect] = known.setdefault(loop, [])
        return free

    def _open(self) -> Dialect:
        """A store that does not fit its handler raises at the first claim, and so before any record has failed."""
        if inspect.isawaitable(connection := self._connect()):
            from kafkasup.shared.sql.awaited import as_dbapi, await_only, in_greenlet

            if self.has_async_handler is False or not in_greenlet():
                getattr(connection, "close", bool)()
                text = "This store's connections are async, so its handler must be an async def."
                raise TypeError(text) if self.has_async_handler is False else _IsAsync(text)
            name = dialect_of_driver(connection := await_only(connection))
            connection = as_dbapi(connection)
        elif self.has_async_handler:
            connection.close()
            raise TypeError("This store's connections block, so its handler must be a plain def.")
        else:
            name = dialect_of_driver(connection)
        connection.commit()  # What `connect` has set up must outlast a rollback.
        return dialect_named(name)(connection)


def _close(db: Dialect) -> None:
    with suppress(Exception):
        db.connection.close()


def _in_psycopg_block(db: Dialect) -> Iterator[Any]:
    """Inside its own block, psycopg refuses commit() and rollback(), and makes a handler's blocks savepoints."""
    is_whole, block = False, db.driver.transaction()
    db.begin(is_guarded=False)  # This only turns autocommit off, which cannot be done inside the block.
    with block if db.driver is db.connection else _Awaited(block):  # It swallows a psycopg.Rollback.
        db.begin(is_guarded=True)
        yield db.driver
        db.finish()
        is_whole = True
    if not is_whole:
        raise RuntimeError(NOT_COMMITTED)


class _Awaited(AbstractContextManager[None]):
    def __init__(self, block: Any) -> None:
        from kafkasup.shared.sql.awaited import await_only

        self._block, self._wait = block, await_only

    def __enter__(self) -> None:
        self._wait(self._block.__aenter__())

    def __exit__(self, *raised: Any) -> bool:
        return bool(self._wait(self._block.__aexit__(*raised)))
