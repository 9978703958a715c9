"""The async things that a store can be given. A test's handler is plain code, which waits in a greenlet."""

import inspect

import asyncpg
import psycopg
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.util import await_only, greenlet_spawn

from kafkasup import App, Record
from kafkasup.stores import OffsetTable
from kafkasup.testing import run
from tests.support.store_forms import Entry, Form


class AsyncPsycopgForm(Form):
    def set_up(self, **options):
        self.given = lambda: psycopg.AsyncConnection.connect(self.database.url, **options)

    def done(self, result):
        return await_only(result) if inspect.isawaitable(result) else result

    def execute(self, db, sql):
        await_only(db.execute(sql))

    def run(self, handler, count=1, attempts=3, **options):
        app = App()

        @app.handler(store=OffsetTable(self.given), **options)
        async def handle(record, context):
            await greenlet_spawn(handler, context.connection, record)

        return run(app, [Record()] * count, attempts=attempts)


class AsyncpgForm(AsyncPsycopgForm):
    def set_up(self, **_):
        self.given = lambda: asyncpg.connect(self.database.url, ssl=False)


class AsyncEngineForm(AsyncPsycopgForm):
    for_postgres = "asyncpg"

    def set_up(self, **options):
        url = sa.make_url(self.database.for_sqlalchemy()).difference_update_query(["ssl_disabled"])
        driver = {"sqlite": "aiosqlite", "postgres": self.for_postgres, "mariadb": "asyncmy"}[self.database.kind]
        url = url.set(drivername=f"{url.get_backend_name()}+{driver}")
        self.given = self.engine = create_async_engine(url, poolclass=sa.NullPool, **options)

    def execute(self, db, sql):
        await_only(db.execute(sa.text(sql)))


class AsyncSessionForm(AsyncEngineForm):
    for_postgres = "psycopg"

    def set_up(self, **options):
        super().set_up(**options)
        self.given = async_sessionmaker(self.engine)

    def write(self, db, n):
        db.add(Entry(n=n))
        await_only(db.flush())


ASYNC_FORMS = {
    "async-psycopg": AsyncPsycopgForm,
    "asyncpg": AsyncpgForm,
    "async-engine": AsyncEngineForm,
    "async-sessionmaker": AsyncSessionForm,
}


def each_async(kinds=("sqlite", "postgres", "mariadb")):
    return [f"{kind} {form}" for kind in kinds for form in list(ASYNC_FORMS)[2 * (kind != "postgres") :]]
