"""A database's own code tells an outage from a bad record, whichever class the driver or the ORM gives the error."""

import asyncio
from contextlib import closing, contextmanager

import django.db
import pytest
import sqlalchemy as sa

from kafkasup.worker.core.failure import Fault
from tests.support.databases import Database
from tests.support.faults import fault_of, raised_by
from tests.support.store_forms import DjangoForm, EngineForm, each, on

FORMS = "connect", "engine", "django"
TABLE = "CREATE TABLE paid (cents INTEGER CHECK (cents > 0), day DATE, note TEXT)"


def in_postgres(state):
    return f"DO $$ BEGIN RAISE SQLSTATE '{state}'; END $$"


def in_mysql(number):
    return f"SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = {number}"


OUTAGES = {
    "sqlite": [["PRAGMA query_only = 1", "INSERT INTO paid (cents) VALUES (1)"]],
    "postgres": [
        ["BEGIN", "SET TRANSACTION READ ONLY", "INSERT INTO paid (cents) VALUES (1)"],
        ["SET statement_timeout = 1", "SELECT pg_sleep(20)"],
        ["SELECT pg_terminate_backend(pg_backend_pid())"],
        *([in_postgres(state)] for state in ("40001", "40P01", "53100", "55P03")),
    ],
    "mariadb": [
        ["START TRANSACTION READ ONLY", "INSERT INTO paid (cents) VALUES (1)"],
        ["KILL CONNECTION_ID()"],
        *([in_mysql(number)] for number in (1205, 1213, 1290)),
    ],
}
_EVERYWHERE = ["INSERT INTO paid (cents) VALUES (-1)"], ["SELECT abs(-9223372036854775807 - 1)"]
_INVALID_DATE = ["INSERT INTO paid (day) VALUES ('2024-02-31')"]
BAD_RECORDS = {
    "sqlite": [*_EVERYWHERE, ["SELECT json('{')"]],
    "postgres": [
        *_EVERYWHERE,
        _INVALID_DATE,
        [
            "CREATE INDEX ON paid (note)",  # A value is too long for it.
            "INSERT INTO paid (note) SELECT string_agg(md5(n::text), '') FROM generate_series(1, 1000) n",
        ],
    ],
    "mariadb": [*_EVERYWHERE, _INVALID_DATE, ["SIGNAL SQLSTATE '45000'"], ["SELECT (SELECT 1 UNION SELECT 2)"]],
}


@contextmanager
def new_connection(form):
    if isinstance(form, EngineForm):
        with form.engine.connect() as connection:
            yield connection
            connection.invalidate()
    else:
        with closing(django.db.connection if isinstance(form, DjangoForm) else form.given()) as connection:
            yield connection


def check(database, error_of):
    database.sql(TABLE)
    expected = {each[-1]: Fault.SERVICE for each in OUTAGES[database.kind]}
    expected |= {each[-1]: Fault.UNKNOWN for each in BAD_RECORDS[database.kind]}
    cases = OUTAGES[database.kind] + BAD_RECORDS[database.kind]
    assert {each[-1]: fault_of(error_of(*each)) for each in cases} == expected


@on(*each(forms=FORMS))
def test_conflicts_and_failovers_are_outages_and_bad_values_are_not(form):
    def error_of(*statements):
        with new_connection(form) as connection:
            for sql in statements[:-1]:
                form.execute(connection, sql)
            return raised_by(form.execute, connection, statements[-1])

    check(form.database, error_of)


@pytest.mark.parametrize("driver", ["psycopg2", "asyncpg"])
def test_the_same_holds_for_other_drivers_bare_and_wrapped(driver, request):
    database = Database.new("postgres", request)
    url = database.url.replace(":", f"+{driver}:", 1)

    def run(connection, statements):
        for sql in statements[:-1]:
            connection.exec_driver_sql(sql)
        return raised_by(connection.exec_driver_sql, statements[-1])

    async def run_async(statements):
        from sqlalchemy.ext.asyncio import create_async_engine

        async with create_async_engine(url, poolclass=sa.NullPool).connect() as connection:
            return await connection.run_sync(run, statements)

    def error_of(*statements):
        if driver == "asyncpg":
            error = asyncio.run(run_async(statements))
        else:
            with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
                error = run(connection, statements)
        bare = error.orig.__cause__ if driver == "asyncpg" else error.orig
        assert type(bare).__module__.startswith(driver)
        assert fault_of(bare) is fault_of(error), repr(bare)
        return error

    check(database, error_of)


def test_a_value_that_asyncpg_cannot_send_is_no_outage(request):
    import asyncpg

    async def send(url):
        connection = await asyncpg.connect(url)
        try:
            await connection.execute("SELECT $1::integer", "many")
        finally:
            await connection.close()

    error = raised_by(asyncio.run, send(Database.new("postgres", request).url))
    assert isinstance(error, asyncpg.DataError)
    assert fault_of(error) is Fault.UNKNOWN


@on("postgres django", "postgres engine")
def test_a_broad_class_in_no_retry_does_not_cover_a_failover(form):
    broad = django.db.DatabaseError, sa.exc.DBAPIError
    for state, fault in ("25006", Fault.SERVICE), ("54000", Fault.RECORD):
        with new_connection(form) as connection:
            assert fault_of(raised_by(form.execute, connection, in_postgres(state)), no_retry=broad) is fault
