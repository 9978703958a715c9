"""What a slow broker does to the time and the room that a transaction gets."""

from types import SimpleNamespace
from unittest.mock import Mock

from kafkasup.shared.api.outputs import Output
from kafkasup.worker.kafka.transactor import Transactor
from kafkasup.worker.sink.room import Room


class SlowWriter:
    """Each new producer takes a second to connect, and each write `write_s`, whatever its size."""

    def __init__(self, write_s):
        self.config, self.producer, self.poll = {"transaction.timeout.ms": 4000, "transactional.id": "t"}, Mock(), None
        self.write_s, self.now, self.timeouts_ms = write_s, 0, []

    def open(self, changes):
        if is_new := self.timeouts_ms[-1:] != [changes["transaction.timeout.ms"]]:
            self.timeouts_ms.append(changes["transaction.timeout.ms"])
            self.now += 1
        return is_new

    def produce(self, *_, **__):
        self.now += self.write_s
        return []


def test_transactions_of_about_one_size_share_a_producer_until_the_broker_is_quick_again():
    writer = SlowWriter(3)
    transactor = Transactor(writer, SimpleNamespace(now=lambda: writer.now))

    def write(size):
        assert transactor.write([Output("t", b"", None, size)], lambda: True) == []
        assert writer.now - transactor.began_at == writer.write_s

    for size in range(60_000, 120_000, 5000):
        write(size)
    assert writer.timeouts_ms == [4000, 16_000]
    writer.write_s = 0.5
    write(60_000)
    write(60_000)
    assert writer.timeouts_ms == [4000, 16_000, 4000]


def sizes_under(took_s):
    """Of 40 transactions with a timeout of 4 s, while 8 MB always wait."""
    room, sizes = Room(4), []
    for _ in range(40):
        sizes.append(size := min(room.bytes, 8_000_000))
        room.fit(size, took_s(size), is_committed=took_s(size) < 4)
    return sizes


def test_transactions_shrink_behind_a_quota_but_come_back_if_that_makes_them_no_quicker():
    assert all(100_000 < size <= 300_000 for size in sizes_under(lambda size: size / 150_000)[10:])
    assert set(sizes_under(lambda size: 3)[20:]) == {8_000_000}
