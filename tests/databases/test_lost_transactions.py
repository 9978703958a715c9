"""Once a store's transaction is gone, nothing that its handler writes may be committed: it would be written again."""

from contextlib import closing, suppress

import psycopg2.extras
import pytest
import sqlalchemy as sa
from django.db import connection

from kafkasup import Record
from kafkasup.stores import OffsetTable
from kafkasup.worker.core.failure import Fault
from tests.databases.test_transactions import cut_connections
from tests.support.async_forms import each_async
from tests.support.faults import fault_of
from tests.support.store_forms import OWNER, DjangoEntry, DjangoForm, EngineForm, SessionForm, attempts_of, each, on


def use_psycopg2(form, **options):
    url = form.database.url.replace(":", "+psycopg2:", 1)
    form.engine = sa.create_engine(url, connect_args=options)
    form.given = sa.orm.sessionmaker(form.engine) if isinstance(form, SessionForm) else form.engine


def of_driver(form, db):
    if isinstance(form, EngineForm):
        return (db.connection() if isinstance(form, SessionForm) else db).connection.dbapi_connection
    return db.connection if isinstance(form, DjangoForm) else db


def assert_written_once(form, ending):
    """The first attempt ends its transaction, writes 2 and commits. It swallows every refusal."""

    def handle(db, record):
        if record.attempt > 1:
            form.write(db, 3)
            return
        for sql in "INSERT INTO entries VALUES (1)", ending, "INSERT INTO entries VALUES (2)", "COMMIT":
            with suppress(Exception):
                form.execute(db, sql)

    assert attempts_of(form.run(handle)) == [2]
    assert form.entries() == [3]


@on(*each(["postgres"], ["engine", "sessionmaker"]))
@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
def test_nothing_is_written_after_a_commit_or_rollback_as_text_through_psycopg2(form, ending):
    use_psycopg2(form)
    assert_written_once(form, ending)


@on(*each(["postgres"]), *each_async(["postgres"]))
@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
def test_a_handler_cannot_commit_a_second_transaction(form, ending):
    assert_written_once(form, ending)


@on("postgres engine")
def test_the_apps_kind_of_cursor_is_kept_and_is_free_after_the_transaction(form):
    use_psycopg2(form, connection_factory=psycopg2.extras.NamedTupleConnection)
    cursors = []

    def handle(db, record):
        cursors.append(of_driver(form, db).cursor())
        cursors[0].execute("SELECT 1 AS n")
        assert cursors[0].fetchone().n == 1

    assert attempts_of(form.run(handle)) == [1]
    assert cursors[0].connection.cursor_factory is None
    cursors[0].execute("SELECT 2 AS n")
    assert cursors[0].fetchone().n == 2


@on("postgres django")
def test_a_connection_that_the_handler_gave_back_to_djangos_pool_serves_the_next_attempt(form):
    form.set_up(OPTIONS={"pool": {"min_size": 1, "max_size": 1}})

    def handle(db, record):
        DjangoEntry.objects.create(n=record.attempt)
        if record.attempt == 1:
            db.close()

    try:
        assert attempts_of(form.run(handle)) == [2]
    finally:
        connection.close()
        connection.close_pool()
    assert form.entries() == [2]


@on(*each(["mariadb"]))
@pytest.mark.filterwarnings("ignore:The 'reconnect' argument")
@pytest.mark.parametrize("is_swallowed", [False, True])
def test_a_ping_does_not_reconnect_inside_the_transaction(form, is_swallowed):
    if not isinstance(form, DjangoForm):
        form.set_up(**{"isolation_level": "AUTOCOMMIT"} if isinstance(form, EngineForm) else {"autocommit": True})
    with closing(OffsetTable(form.given)) as store:
        store.claim(OWNER)
        with pytest.raises(Exception) as raised, store.transaction() as db:
            store.mark(db, OWNER, [Record(topic="t")])
            of_driver(form, db).ping(reconnect=True)
            cut_connections(form.database)
            with suppress(*[Exception] * is_swallowed):
                of_driver(form, db).ping(reconnect=True)
            form.write(db, 1)
    assert (form.entries(), fault_of(raised.value)) == ([], Fault.SERVICE)


@on("mariadb engine")
@pytest.mark.filterwarnings("ignore:The 'reconnect' argument")
def test_a_ping_reconnects_again_after_the_transaction(form):
    used = []
    assert attempts_of(form.run(lambda db, record: used.append(of_driver(form, db)))) == [1]
    cut_connections(form.database)
    used[0].ping(reconnect=True)
    assert used[0].open
