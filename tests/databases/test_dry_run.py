"""What a store keeps in `kafkasup dev` without --write."""

from dataclasses import replace

import pytest

from kafkasup import App, Record
from kafkasup.stores import IdTable, OffsetTable
from kafkasup.testing import run
from kafkasup.worker.dev.rolled_back import RolledBack
from tests.support.store_forms import OWNER


@pytest.mark.parametrize("kind", ["offsets", "ids"])
def test_a_handler_sees_its_writes_and_none_is_kept(form, kind):
    live = OffsetTable(form.given) if kind == "offsets" else IdTable(form.given, id=lambda record: record.offset)
    live.claim(OWNER)
    before, seen = form.database.sql("SELECT * FROM kafkasup_partitions"), []
    app, store = App(), RolledBack(live)

    @app.handler("t", store=store)
    def book(record, context):
        form.write(context.connection, record.offset)
        seen.extend(tuple(row) for row in form.execute(context.connection, "SELECT n FROM entries"))

    assert store.claim(replace(OWNER, token=2)) is None
    run(app, [Record(topic="t", offset=n, value=b"") for n in (1, 2)])
    live.close()
    assert (seen, form.entries()) == ([(1,), (2,)], [])
    assert form.database.sql("SELECT * FROM kafkasup_partitions") == before
