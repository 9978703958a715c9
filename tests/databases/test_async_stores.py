"""What is particular to async stores. Their guards are tested with the plain ones', in test_transactions.py."""

import asyncio
from contextlib import suppress

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.util import greenlet_spawn

from kafkasup import App, Record
from kafkasup.stores import IdTable, OffsetTable
from kafkasup.testing import run
from kafkasup.worker.core.failure import Fault
from tests.databases.test_transactions import cut_connections
from tests.support.async_forms import each_async
from tests.support.faults import fault_of
from tests.support.store_forms import attempts_of, on


@on(*each_async(["postgres", "mariadb"]))
def test_a_lost_connection_is_an_outage_and_is_replaced(form):
    faults = []

    def handle(db, record):
        form.write(db, record.attempt)
        if record.attempt == 1:
            cut_connections(form.database)
            try:
                form.write(db, 9)
            except Exception as error:
                faults.append(fault_of(error))
                raise

    assert attempts_of(form.run(handle)) == [2]
    assert (form.entries(), faults) == ([2], [Fault.SERVICE])


@on("postgres asyncpg", "postgres async-psycopg")
def test_a_handlers_own_transaction_is_a_savepoint(form):
    app = App()

    @app.handler(store=IdTable(form.given, id=lambda record: record.key.decode()))
    async def handle(record, context):
        async with context.connection.transaction():
            await context.connection.execute(f"INSERT INTO entries VALUES ({record.attempt})")
        with pytest.raises(ZeroDivisionError):
            async with context.connection.transaction():
                await context.connection.execute("INSERT INTO entries VALUES (9)")
                raise ZeroDivisionError
        if record.attempt == 1:
            raise ValueError

    assert run(app, [Record(key=b"same")] * 2).dead_letters == []
    assert form.entries() == [2]


@on(*each_async(["postgres"]))
@pytest.mark.parametrize("fails", [True, False])
def test_a_task_that_outlives_its_attempt_costs_no_later_record_its_commit(form, fails):
    app, strays = App(), []

    async def write_late(db):
        await asyncio.sleep(0.05)
        with suppress(Exception):
            await greenlet_spawn(form.execute, db, "INSERT INTO entries VALUES (99)" if fails else "SELECT 1")

    @app.middleware
    async def wait_for_strays(records, context):
        await asyncio.gather(*strays)
        yield

    @app.handler(store=OffsetTable(form.given))
    async def handle(record, context):
        await greenlet_spawn(form.write, context.connection, record.offset)
        if not strays:
            strays.append(asyncio.create_task(write_late(context.connection)))
            if fails:
                raise ValueError

    assert run(app, [Record()] * 3).dead_letters == []
    assert form.entries() == [0, 1, 2]


def test_a_handler_and_a_store_that_do_not_fit_are_refused_at_once():
    async def awaits(record): ...

    with pytest.raises(TypeError, match="must be a plain def"):
        App().handler(store=OffsetTable(sa.create_engine("sqlite://")))(awaits)
    with pytest.raises(TypeError, match="must be an async def"):
        App().handler(store=OffsetTable(create_async_engine("sqlite+aiosqlite://")))(lambda record: None)


@on("postgres asyncpg")
def test_a_function_whose_connections_do_not_fit_is_refused_before_any_record_fails(form):
    async def awaits(record): ...

    for connect, handler, remedy in (form.database.connect, awaits, "a plain"), (form.given, lambda _: 0, "an async"):
        (app := App()).handler(store=OffsetTable(connect))(handler)
        with pytest.raises(TypeError, match=f"must be {remedy} def"):
            run(app, [Record()])
