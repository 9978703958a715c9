"""An outbox and its relays on real databases. Kafka is a model here, with transactions that shut one another out."""

import asyncio
import random
import threading
from bisect import bisect
from contextlib import closing, contextmanager, suppress

import django.db
import psycopg
import pytest

from kafkasup import SendError
from kafkasup.shared.errors import Trouble
from kafkasup.shared.sql.database import database_of
from kafkasup.stores import Outbox
from kafkasup.testing import capture
from kafkasup.worker.relay import relay as relay_module
from kafkasup.worker.relay import table
from kafkasup.worker.relay.publisher import Refused
from kafkasup.worker.relay.relay import Relay
from tests.support.async_forms import AsyncEngineForm, AsyncPsycopgForm, each_async
from tests.support.databases import KINDS
from tests.support.store_forms import DjangoForm, EngineForm, SessionForm, each, on
from tests.support.waiting import wait_until

SERVERS = each(["postgres", "mariadb"], ["connect"])


class ModelKafka:
    def __init__(self):
        self.records, self.marks, self.latest = [], set(), None
        self.forbidden, self.refused = set(), set()
        """Topics that are known to take nothing, and values that only the broker finds fault with."""
        self.at_each_step = lambda: None

    def values(self):
        return [int(each.value) for each in self.records]


class ModelPublisher:
    group, since = "g", 0

    def __init__(self, kafka):
        kafka.at_each_step()
        self._kafka, kafka.latest = kafka, self
        kafka.at_each_step()

    def check(self, row):
        return row.flaw or "No such topic." * (row.output.topic in self._kafka.forbidden)

    def was_published(self, batch):
        found = batch.token in self._kafka.marks
        self._kafka.at_each_step()
        return found

    def publish(self, rows, token):
        self._kafka.at_each_step()
        if self._kafka.latest is not self:
            raise Trouble("Fenced.")
        if any(each.output.value in self._kafka.refused for each in rows):
            raise Refused(rows, "It is invalid.")
        self._kafka.records += [each.output for each in rows]
        self._kafka.marks.add(token)
        self._kafka.at_each_step()

    def close(self):
        pass


@pytest.fixture
def model():
    return ModelKafka()


@pytest.fixture
def outbox(form):
    (made := Outbox(form.given)).create_tables()
    return made


@pytest.fixture
def new_relay(form, model):
    made = []

    def make(host="a", name="default"):
        made.append(Relay(database_of(form.given), name, host, lambda _: ModelPublisher(model), lambda *_: None))
        return made[-1]

    yield make
    for relay in made:
        relay.close()


def drain(relay):
    relay._beat_at = 0
    for _ in range(200):
        if not relay.turn():
            return
    raise AssertionError("It never comes to an end.")


@contextmanager
def transaction(form):
    """As a web app of that form opens one."""
    if isinstance(form, DjangoForm):
        with django.db.transaction.atomic():
            yield django.db.connection
    elif isinstance(form, EngineForm | SessionForm):
        with form.given.begin() as db:
            yield db
    else:
        with closing(form.given()) as db:
            yield db
            db.commit()


def send(form, outbox, *values, topic="t", key="k"):
    with transaction(form) as db:
        for value in values:
            outbox.send(db, topic, value, key=key)


def rows(form):
    return form.database.sql("SELECT COUNT(*) FROM kafkasup_outbox")[0][0]


def test_an_event_is_published_if_and_only_if_its_transaction_commits(form, outbox, model, new_relay):
    relay = new_relay()
    with pytest.raises(ZeroDivisionError), transaction(form) as db:
        outbox.send(db, "t", 1)
        raise ZeroDivisionError
    with transaction(form) as db:
        outbox.send(db, "t", b"%s'\xff", key="é", headers={"h": None, "%": "'"}, partition=2, timestamp=5)
        outbox.send(db, "t", None)
    drain(relay)
    found = [(e.topic, e.key, e.value, e.headers, e.partition, e.timestamp) for e in model.records]
    assert found == [("t", "é".encode(), b"%s'\xff", [("h", None), ("%", b"'")], 2, 5), ("t", None, None, None, -1, 0)]
    assert rows(form) == 0


@on(*each_async())
def test_so_it_is_with_an_async_connection(form, outbox, model, new_relay):
    async def add(value, *, fails):
        async def inside(db):
            await outbox.asend(db, "t", value, key="k")
            if fails:
                raise ZeroDivisionError

        with suppress(ZeroDivisionError):
            if isinstance(form, AsyncEngineForm):
                async with form.given.begin() as db:
                    await inside(db)
                return
            db = await form.given()
            try:
                async with db.transaction():
                    await inside(db)
            finally:
                await db.close()

    for value in range(4):
        asyncio.run(add(value, fails=value == 1))
    drain(new_relay())
    assert (model.values(), rows(form)) == ([0, 2, 3], 0)


@on(*SERVERS)
def test_a_row_that_commits_late_is_not_lost_and_holds_no_other_key_back(form, outbox, model, new_relay):
    relay = new_relay()
    with transaction(form) as slow:
        outbox.send(slow, "t", 1, key="slow")
        send(form, outbox, 2)
        drain(relay)
        assert model.values() == [2]
    drain(relay)
    assert model.values() == [2, 1]


@on("postgres connect")
def test_a_commit_between_a_relays_two_reads_reorders_nothing(form, outbox, model, new_relay, monkeypatch):
    with transaction(form) as slow:
        for value in 1, 2:
            outbox.send(slow, "t", value, key="slow")
            send(form, outbox, 10 * value)
        monkeypatch.setattr(table, "bisect", lambda *given: slow.commit() or bisect(*given))
        drain(new_relay())
    assert model.values() == [10, 20, 1, 2]


@on(*each(), *each_async())
def test_an_event_outside_a_transaction_is_refused(form, outbox):
    async def add():
        db = await (form.engine.connect() if isinstance(form, AsyncEngineForm) else form.given())
        try:
            await outbox.asend(db, "t", 1)
        finally:
            await db.close()

    if isinstance(form, EngineForm | AsyncEngineForm):
        form.set_up(isolation_level="AUTOCOMMIT")
    elif not isinstance(form, DjangoForm):
        form.set_up(**{"isolation_level": None} if form.database.kind == "sqlite" else {"autocommit": True})
    with pytest.raises(SendError, match="in no transaction"):
        if isinstance(form, AsyncPsycopgForm):
            asyncio.run(add())
        elif isinstance(form, DjangoForm):
            outbox.send(django.db.connection, "t", 1)
        else:
            send(form, outbox, 1)
    assert rows(form) == 0


@pytest.mark.long
@on("postgres connect")
def test_a_relay_that_freezes_inside_a_transaction_keeps_no_other_out_for_long(form, outbox, model, new_relay):
    def takes_over():
        with suppress(psycopg.errors.LockNotAvailable):
            drain(second)
        return model.values()

    drain(first := new_relay())
    second = new_relay()
    send(form, outbox, 1)
    with pytest.raises(psycopg.Error):
        first._in_transaction(lambda *_: wait_until(takes_over, "the other publishes"))
    assert model.values() == [1]


@on(*SERVERS)
def test_a_keys_events_are_in_the_order_of_their_commits(form, outbox, model, new_relay):
    """The second to begin would be the first to commit, if it did not wait."""
    waits = {
        "postgres": "SELECT 1 FROM pg_locks WHERE NOT granted",
        "mariadb": "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'INSERT INTO kafkasup_outbox_keys%'",
    }
    with transaction(form) as first:
        outbox.send(first, "t", 1, key="k")
        (second := threading.Thread(target=send, args=(form, outbox, 3))).start()
        wait_until(lambda: form.database.sql(waits[form.database.kind]), "the second waits")
        outbox.send(first, "t", 2, key="k")
    second.join()
    drain(new_relay())
    assert model.values() == [1, 2, 3]


@on(*each(KINDS, ["connect"]))
@pytest.mark.parametrize("seed", range(3))
def test_relays_that_die_and_take_over_at_any_step_publish_each_row_once(form, outbox, model, new_relay, seed):
    """They are of one host, so each takes the other's place at once. One runs while the other is frozen in a step."""
    draw, relays, busy, count = random.Random(seed), [new_relay(), new_relay()], set(), 0

    def turn():
        nonlocal count
        if (number := draw.randrange(2)) in busy:
            return
        if draw.random() < 0.7:
            send(form, outbox, count, count + 1, key=str(count % 3))
            count += 2
        relays[number]._beat_at *= draw.random() < 0.5
        busy.add(number)
        with suppress(Trouble):
            relays[number].turn()
        busy.remove(number)

    def mishap():
        if (roll := draw.random()) < 0.15:
            raise Trouble("No answer.")
        for _ in range(2 * (roll < 0.45)):
            turn()

    model.at_each_step = mishap
    for _ in range(60):
        turn()
    model.at_each_step = lambda: None
    drain(new_relay())
    assert (sorted(model.values()), rows(form)) == (list(range(count)), 0)
    for key in b"012":
        own = [int(each.value) for each in model.records if each.key[0] == key]
        assert own == sorted(own)


@on("sqlite connect")
def test_another_host_takes_over_once_the_owner_is_silent_or_has_stopped(form, outbox, model, new_relay, monkeypatch):
    first, second, third = new_relay("a"), new_relay("b"), new_relay("c")
    drain(first)
    send(form, outbox, 1)
    drain(second)
    assert model.values() == []
    first.close()
    drain(second)
    send(form, outbox, 2)
    drain(third)
    assert model.values() == [1]
    monkeypatch.setattr(relay_module, "_DEAD_AFTER_S", 0)
    drain(third)
    assert model.values() == [1, 2]


@on(*each(KINDS, ["connect"]))
def test_a_row_that_cannot_be_sent_blocks_only_its_key_until_it_is_deleted(form, outbox, model, new_relay):
    relay, model.refused, model.forbidden = new_relay(), {b"5"}, {"missing"}
    for value in range(20):
        send(form, outbox, value, key=str(value % 5))
    send(form, outbox, 100, 101, topic="missing")
    drain(relay)
    assert sorted(model.values()) == [each for each in range(20) if each not in (5, 10, 15)]
    ((row, why),) = relay.holds.topics["t"].named
    assert (row.output.key, row.output.value, why) == (b"0", None, "It is invalid.")
    form.database.sql(f"DELETE FROM kafkasup_outbox WHERE id = {row.id}")
    send(form, outbox, 20, key="0")
    model.forbidden = set()
    for held in relay.holds.topics.values():
        held.next_try = 0
    drain(relay)
    assert (model.values()[17:], rows(form)) == ([10, 15, 100, 101, 20], 0)


@on("sqlite connect")
def test_outboxes_of_other_names_are_apart(form, outbox, model, new_relay):
    send(form, outbox, 1)
    send(form, Outbox(form.given, name="other"), 2)
    drain(new_relay(name="other"))
    assert (model.values(), rows(form)) == ([2], 1)


@on("sqlite connect")
def test_a_mistake_is_refused_at_the_call_and_adds_nothing(form, outbox):
    with transaction(form) as db:
        with pytest.raises(SendError, match="no topic name"):
            outbox.send(db, {"card": 1}, "t")
        with pytest.raises(SendError, match="cannot be encoded"):
            outbox.send(db, "t", object())
        with pytest.raises(TypeError, match="not async"):
            asyncio.run(outbox.asend(db, "t", 1))
    with pytest.raises(TypeError, match="needs a connection"):
        outbox.send("default", "t", 1)
    assert rows(form) == 0


@on("sqlite connect")
def test_a_test_can_capture_what_is_sent(form):
    with capture() as sent:
        send(form, Outbox(form.given), {"n": 1})
    assert [(each.topic, each.key, each.value) for each in sent] == [("t", b"k", b'{"n":1}')]
