"""Several handlers on one topic."""

import sqlite3

import pytest

from kafkasup import App, Record, Retry
from kafkasup.stores import OffsetTable
from kafkasup.testing import run
from tests.support.bare_core import BareCore, offsets_of


def typed(*types, key=b"k"):
    return [Record(key=key, headers=[("type", each.encode())] if each else []) for each in types]


def noting(app, calls, name, **options):
    def handle(given):
        calls.append((name, [each.offset for each in given] if isinstance(given, list) else given.offset))

    app.handler("orders", **options)(handle)


def test_the_handler_that_asks_for_most_wins_and_the_last_value_of_a_header_counts():
    app, calls = App(), []
    noting(app, calls, "rest")
    noting(app, calls, "changed", header={"type": ["created", b"updated"]})
    noting(app, calls, "new", header={"type": "created", "version": "2"})
    headers = [
        [("type", b"created")],
        [("version", b"2"), ("type", b"created")],
        [("type", b"deleted"), ("type", b"updated")],
        [("type", None)],
        [("Type", b"created")],
        [],
    ]
    run(app, [Record(key=b"%d" % n, headers=each) for n, each in enumerate(headers)])
    assert calls == list(zip(["changed", "new", "changed", "rest", "rest", "rest"], range(6), strict=True))


def test_a_record_that_no_handler_takes_is_dead_lettered_at_once():
    noting(app := App(), calls := [], "created", header={"type": "created"})
    ((record, error),) = run(app, typed("paid", "created")).dead_letters
    assert (record.offset, record.attempt, calls) == (0, 1, [("created", 1)])
    assert "No handler of topic orders takes a record with its headers" in str(error)


def test_a_key_waits_for_its_record_in_another_handler():
    app, calls = App(), []
    noting(app, calls, "paid", header={"type": "paid"})

    @app.handler("orders", header={"type": "created"})
    def create(record):
        calls.append(("created", record.offset))
        if record.attempt == 1:
            raise Retry(after=600)

    run(app, typed("created", "paid") + typed("paid", key=b"other"))
    assert calls == [("created", 0), ("paid", 2), ("created", 0), ("paid", 1)]


def test_a_batch_ends_before_a_record_of_another_handler():
    app, calls = App(), []
    noting(app, calls, "batch", header={"type": "a"}, batch_size=3)
    noting(app, calls, "single")
    outcome = run(app, typed("a", "a", "a", "a", "b", "", "a", "a"))
    assert calls == [("batch", [0, 1, 2]), ("batch", [3]), ("single", 4), ("single", 5), ("batch", [6, 7])]
    assert len(outcome.handled) == 8


def test_a_stored_offset_moves_past_every_handlers_records_and_those_of_none(tmp_path):
    app, calls, store = App(), [], OffsetTable(lambda: sqlite3.connect(tmp_path / "db"))
    noting(app, calls, "a", header={"type": "a"}, store=store)
    noting(app, calls, "b", header={"type": "b"}, store=store)
    assert len(run(app, typed("a", "b", "c")).dead_letters) == 1
    assert calls == [("a", 0), ("b", 1)]
    assert sqlite3.connect(tmp_path / "db").execute("SELECT next_offset FROM kafkasup_partitions").fetchall() == [(3,)]


def test_a_handler_in_an_outage_holds_back_only_its_own_keys():
    bare = BareCore(handlers=2)
    bare.core.handlers[0].breaker.is_slowed, bare.core.handlers[0].breaker.next_permit = True, bare.now + 60
    bare.fetch(bare.open(), [b"a", b"b", b"a", b"c"])
    assert offsets_of(bare.take()) == [3]
    assert bare.take() is None


@pytest.mark.parametrize("header", [{}, {"type": 1}, {"type": []}, {b"type": "a"}, "type=a"])
def test_a_header_that_could_match_nothing_is_refused(header):
    with pytest.raises(TypeError, match="header takes names with text"):
        App().handler(header=header)
