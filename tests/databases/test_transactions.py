"""Whatever a handler does to its transaction, its writes and the store's note commit together or not at all."""

from contextlib import closing, suppress

import django.db
import pytest
import sqlalchemy as sa

from kafkasup import App, Record
from kafkasup.stores import OffsetTable
from kafkasup.testing import run
from kafkasup.worker.app.fault import whose_fault
from kafkasup.worker.core.failure import Fault
from tests.support.async_forms import AsyncEngineForm, each_async
from tests.support.store_forms import OWNER, DjangoForm, EngineForm, attempts_of, each, mark, on

SERVERS = "postgres", "mariadb"
MISTAKES = {
    "commit()": lambda form, db: form.done(db.commit()),
    "rollback()": lambda form, db: form.done(db.rollback()),
    "close()": lambda form, db: form.done(db.close()),
    "COMMIT": lambda form, db: form.execute(db, "COMMIT"),
    "ROLLBACK": lambda form, db: form.execute(db, "ROLLBACK"),
}


@on(*each(), *each_async())
def test_writes_happen_once_and_a_failed_attempt_leaves_none(form):
    def handle(db, record):
        form.write(db, 10 * record.offset + record.attempt)
        if record.offset == record.attempt == 1:
            raise ValueError

    assert attempts_of(form.run(handle, count=2)) == [1, 2]
    form.run(lambda db, record: form.write(db, 100 + record.offset), count=3)
    assert form.entries() == [1, 12, 102]


@on(*each(), *each_async())
@pytest.mark.parametrize(
    ("then", "is_autocommit"), [("raises", False), ("returns", False), ("writes on", False), ("writes on", True)]
)
def test_a_handler_that_commits_rolls_back_or_closes_is_applied_whole_or_not_at_all(form, then, is_autocommit):
    """It swallows any refusal. The first attempt writes 1 and perhaps 2, and a second writes 3."""
    if is_autocommit and isinstance(form, EngineForm | AsyncEngineForm):
        form.set_up(isolation_level="AUTOCOMMIT")
    elif is_autocommit and not isinstance(form, DjangoForm):
        form.set_up(**{"isolation_level": None} if form.database.kind == "sqlite" else {"autocommit": True})
    for number, (name, mistake) in enumerate(MISTAKES.items()):

        def handle(db, record, mistake=mistake):
            form.write(db, 1 if record.attempt == 1 else 3)
            if record.attempt == 1:
                with suppress(Exception):
                    mistake(form, db)
                if then == "raises":
                    raise ValueError
                if then == "writes on":
                    form.write(db, 2)

        attempts = attempts_of(form.run(handle, count=number + 1))[-1]
        whole = [3] if attempts > 1 else [1, 2] if then == "writes on" else [1]
        assert form.entries() == whole, name
        assert form.database.sql("SELECT next_offset FROM kafkasup_partitions") == [(number + 1,)], name
        form.database.sql("DELETE FROM entries")


@on(*each(["postgres"]), *each_async(["postgres"]))
def test_an_error_that_aborted_the_transaction_fails_the_attempt_though_it_was_swallowed(form):
    def handle(db, record):
        form.write(db, 1)
        with suppress(Exception):
            form.execute(db, "SELECT 1 / 0")

    ((_, error),) = form.run(handle).dead_letters
    assert "Nothing was stored" in str(error)
    assert form.entries() == []


@on(*each(["postgres"]), *each_async(["postgres"]))
def test_a_constraint_that_fails_at_the_commit_fails_the_attempt(form):
    form.database.sql("CREATE TABLE late (n INTEGER UNIQUE DEFERRABLE INITIALLY DEFERRED)")

    def handle(db, record):
        form.write(db, record.attempt)
        form.execute(db, f"INSERT INTO late VALUES (1), ({record.attempt})")

    assert attempts_of(form.run(handle)) == [2]
    assert form.entries() == [2]


@on(*each(), *each_async())
def test_a_savepoint_lets_a_handler_go_on_after_an_error(form):
    def handle(db, record):
        form.write(db, 1)
        form.execute(db, "SAVEPOINT mine")
        form.execute(db, "INSERT INTO entries VALUES (2)")
        with pytest.raises(Exception, match=r"(?i)unique|duplicate"):
            form.execute(db, "INSERT INTO entries VALUES (1)")
        form.execute(db, "ROLLBACK TO SAVEPOINT mine")
        form.write(db, 3)

    assert attempts_of(form.run(handle)) == [1]
    assert form.entries() == [1, 3]


def cut_connections(database):
    if database.kind == "postgres":
        others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        database.sql(f"SELECT pg_terminate_backend(pid, 20000) FROM {others}")
        return
    for (number,) in database.sql(
        "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()"
    ):
        with suppress(Exception):  # It was closing already.
            database.sql(f"KILL {number}")


@on(*each(SERVERS))
@pytest.mark.parametrize("when", ["while idle", "before a write", "before the commit"])
def test_a_lost_connection_is_an_outage_and_is_replaced(form, when):
    """Also for an app that names its ORM's errors in `transient`, which the driver's own would not match."""
    library = sa.exc if isinstance(form, EngineForm) else django.db if isinstance(form, DjangoForm) else None
    app = App()
    for transient in None, library and (library.OperationalError, library.InterfaceError):
        app.handler(transient=transient)(lambda record: None)
    with closing(OffsetTable(form.given)) as store:
        store.claim(OWNER)
        if when == "while idle":
            cut_connections(form.database)
        with pytest.raises(Exception) as raised, store.transaction() as db:
            store.mark(db, OWNER, [Record(topic="t")])
            form.write(db, 1)
            cut_connections(form.database)
            if when == "before a write":
                form.write(db, 2)
        assert [whose_fault(raised.value, handler) for handler in app._handlers] == [Fault.SERVICE] * 2
        assert mark(store, OWNER, 0) == [0]
    assert form.entries() == []


@on(*each(["sqlite"]))
def test_a_batch_is_one_transaction(form):
    app = App()

    @app.handler(store=OffsetTable(form.given), batch_size=4, no_retry=ValueError)
    def handle(records, context):
        for record in records:
            form.write(context.connection, record.offset)
        if any(record.offset == 2 for record in records):
            raise ValueError

    assert [record.offset for record, _ in run(app, [Record()] * 4).dead_letters] == [2]
    assert form.entries() == [0, 1, 3]
