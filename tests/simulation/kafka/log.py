"""One partition's log: records, gaps, leader epochs, cuts and retention."""

from confluent_kafka import TIMESTAMP_CREATE_TIME

EPOCH_MS = 1_800_000_000_000
"""A record's timestamp is this plus its serial, so a dead letter's headers say just which record it stands for."""


class Message:
    """With the methods of the client's own class. It is a record, a gap such as a transaction's marker, or an event."""

    __slots__ = ("_epoch", "_error", "_key", "_offset", "_value", "is_gap", "serial", "which")

    def __init__(self, which, offset, epoch=None, key=None, value=None, error=None, serial=None, is_gap=False):
        self.which, self._offset, self._epoch = which, offset, epoch
        self._key, self._value, self._error, self.is_gap = key, value, error, is_gap
        self.serial = serial
        """How many records its partition had been given before it. Unlike an offset, that is never used again."""

    def __repr__(self):
        return f"<{self.which[0]}[{self.which[1]}]@{self._offset} #{self.serial} {self._key} {self._value}>"

    def topic(self):
        return self.which[0]

    def partition(self):
        return self.which[1]

    def offset(self):
        return self._offset

    def leader_epoch(self):
        return self._epoch

    def key(self):
        return self._key

    def value(self):
        return self._value

    def headers(self):
        return [("kind", b"second")] if self.serial is not None and self.serial % 5 in (2, 3) else None

    def timestamp(self):
        return TIMESTAMP_CREATE_TIME, EPOCH_MS + self.serial

    def error(self):
        return self._error

    def __len__(self):
        return len(self._value or b"")


class Log:
    def __init__(self, which):
        self.which = which
        self.entries = []
        """By offset. Those below `first` have aged out."""
        self.by_serial = []
        self.first = self.epoch = self.produced = 0
        self.readers = {}
        """As keys: what to call when it has changed."""
        self._epoch_starts = {0: 0}

    @property
    def end(self):
        return len(self.entries)

    def append(self, key, value):
        return self.add(Message(self.which, self.end, self.epoch, key, value, serial=self.produced))

    def add(self, record):
        self.entries.append(record)
        self.by_serial.append(record)
        self.produced += 1
        self._changed()
        return record

    def add_gap(self):
        self.entries.append(Message(self.which, self.end, self.epoch, serial=self.produced, is_gap=True))
        self._changed()

    def age_out(self, first):
        """Returns the records that are gone."""
        gone, self.first = self.records(self.first, first), first
        self._changed()
        return gone

    def elect(self, end):
        """A new leader, whose log ends at `end`. Returns the records that are gone."""
        gone = self.records(end)
        del self.entries[end:]
        self.epoch += 1
        self._epoch_starts = {epoch: at for epoch, at in self._epoch_starts.items() if at < end} | {self.epoch: end}
        self._changed()
        return gone

    def epoch_end(self, epoch):
        return max(next((at for later, at in self._epoch_starts.items() if later > epoch), self.end), self.first)

    def serial_at(self, offset, epoch):
        """That of the first record which a commit of this offset and leader epoch does not pass."""
        offset = offset if epoch is None else min(offset, self.epoch_end(epoch))
        return self.entries[offset].serial if offset < self.end else self.produced

    def records(self, start, stop=None):
        return [each for each in self.entries[start:stop] if not each.is_gap]

    def _changed(self):
        for tell in self.readers:
            tell()
