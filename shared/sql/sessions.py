"""A store that was given a sessionmaker: each transaction has a new Session, on a connection of its Engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import Session, sessionmaker

from kafkasup.shared.logs import logger
from kafkasup.shared.sql.database import HOOK_FAILED, Database
from kafkasup.shared.sql.dialect import NOT_COMMITTED
from kafkasup.shared.sql.engines import Transaction, borrowed, hide_parameters


class SessionDatabase(Database):
    def __init__(self, new_session: sessionmaker[Any]) -> None:
        super().__init__()
        self._new_session = new_session

    @contextmanager
    def transaction(self, *, for_handler: bool) -> Iterator[Any]:
        # Looked up each time, because an app may bind its sessionmaker in a start hook.
        if not isinstance(engine := self._new_session.kw.get("bind"), Engine):
            raise TypeError("A store's sessionmaker must be bound to an Engine, as in sessionmaker(engine).")
        with borrowed(engine, for_handler=for_handler) as transaction:
            self._current.set(transaction.db)
            if for_handler:
                with self._new_session(bind=transaction.connection, join_transaction_mode="control_fully") as session:
                    yield from in_session(session, transaction, session)
            else:
                yield transaction.connection
                transaction.allow_commit()
                transaction.connection.commit()


def in_session(session: Session, transaction: Transaction, for_handler: object) -> Iterator[object]:
    """The Session makes the commit, so that its before_commit and after_commit events mean what they say."""

    def refuse_others(_session: Session, _transaction: object, connection: Connection) -> None:
        if connection is not transaction.connection:
            raise RuntimeError("The store's Session must use one connection, or its writes could not commit as one.")

    event.listen(session, "after_begin", refuse_others)
    session.connection(bind_arguments={"bind": transaction.connection})
    vars(session)["commit"] = session.flush  # Code that is shared with a web app ends its work with commit().
    try:
        yield for_handler
    finally:
        del vars(session)["commit"]
    if not session.is_active:
        raise RuntimeError(NOT_COMMITTED)
    transaction.allow_commit()
    try:
        session.commit()
    except Exception as error:
        if not transaction.has_committed:
            raise
        hide_parameters(error)
        logger.exception(HOOK_FAILED)
