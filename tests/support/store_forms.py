"""The four things that a store can be given, each with the way in which a handler then writes to a table of entries."""

from dataclasses import replace

import django
import pytest
import sqlalchemy as sa
from django.conf import settings
from django.db import connections, models
from sqlalchemy import orm

from kafkasup import App, Record
from kafkasup.stores import Assignment, OffsetTable
from kafkasup.testing import run
from tests.support.databases import KINDS

OWNER = Assignment(group="g'; --", topic="t", partition=0, topic_id=2**63 - 1, token=1)
SUCCESSOR = replace(OWNER, token=2)

settings.configure(DATABASES={"default": {}})
django.setup()


class DjangoEntry(models.Model):
    n = models.IntegerField(primary_key=True)

    class Meta:
        app_label, db_table = "bank", "entries"


class Base(orm.DeclarativeBase):
    pass


class Entry(Base):
    __tablename__ = "entries"
    n: orm.Mapped[int] = orm.mapped_column(primary_key=True, autoincrement=False)


class Form:
    """`given` is for the store, and `db` is what a handler has as `context.connection`."""

    def __init__(self, database):
        self.database = database
        database.sql("CREATE TABLE entries (n INTEGER PRIMARY KEY)")
        self.set_up()

    def set_up(self, **options):
        self.given = lambda: self.database.connect(**options)

    def write(self, db, n):
        self.execute(db, f"INSERT INTO entries VALUES ({n})")

    def execute(self, db, sql):
        (cursor := db.cursor()).execute(sql)
        return list(cursor.fetchall()) if cursor.description else None

    def done(self, result):
        """Of a call on `db`, which an async form has to wait for."""
        return result

    def entries(self):
        return [n for (n,) in self.database.sql("SELECT n FROM entries ORDER BY n")]

    def run(self, handler, count=1, attempts=3, **options):
        """Calls `handler(db, record)` under an OffsetTable."""
        app = App()
        app.handler(store=OffsetTable(self.given), **options)(
            lambda record, context: handler(context.connection, record)
        )
        return run(app, [Record()] * count, attempts=attempts)

    def close(self):
        pass


class EngineForm(Form):
    def set_up(self, **options):
        self.given = self.engine = sa.create_engine(self.database.for_sqlalchemy(), **options)

    def write(self, db, n):
        db.execute(sa.insert(Entry).values(n=n))

    def execute(self, db, sql):
        result = db.execute(sa.text(sql))
        return result.all() if result.returns_rows else None

    def close(self):
        self.engine.dispose()


class SessionForm(EngineForm):
    def set_up(self, **options):
        super().set_up(**options)
        self.given = orm.sessionmaker(self.engine)

    def write(self, db, n):
        db.add(Entry(n=n))
        db.flush()


class DjangoForm(Form):
    def set_up(self, **options):
        self.close()
        connections.settings.update(connections.configure_settings({"default": self.database.for_django() | options}))
        self.given = "default"

    def write(self, db, n):
        DjangoEntry.objects.create(n=n)

    def close(self):
        for connection in connections.all(initialized_only=True):
            connection.close()
            del connections[connection.alias]


FORMS = {"connect": Form, "engine": EngineForm, "sessionmaker": SessionForm, "django": DjangoForm}


def each(kinds=KINDS, forms=FORMS):
    return [f"{kind} {form}" for kind in kinds for form in forms]


def on(*forms):
    return pytest.mark.parametrize("form", forms, indirect=True)


def mark(store, assignment, *offsets):
    with store.transaction() as connection:
        fresh = store.mark(connection, assignment, [Record(topic="t", offset=offset) for offset in offsets])
    return [record.offset for record in fresh]


def attempts_of(outcome):
    assert outcome.dead_letters == []
    return [record.attempt for record in outcome.handled]
