"""One entry of a state while an attempt has it. Nothing else sees what the attempt does, unless it succeeds."""

from typing import Any

from kafkasup.shared.api.json_values import to_json
from kafkasup.shared.api.redaction import redacted
from kafkasup.shared.api.state import Duration, State, milliseconds
from kafkasup.worker.app.errors import UnreadableState
from kafkasup.worker.app.layouts import Layout
from kafkasup.worker.core.changes import Change
from kafkasup.worker.state.alike import is_alike
from kafkasup.worker.state.entries import CLOSE, TIMED, changed, pack, unpack

_YEAR_2001_MS, _LATEST_MS, _LONGEST_NAME = 1_000_000_000_000, 140_000_000_000_000, 200


class Keyed:
    def open(self, layout: Layout, before: Change, time: int, since: int) -> "Keyed":
        """`time` is the clock's, and `since` is what `after=` counts from. Raises UnreadableState."""
        self._layout, self._state, self._before, self._time, self._since = layout, layout.state, before, time, since
        self._is_assigned, self._closes, self._expires = False, 0, 0
        self._timers: dict[str, int] | None = None
        self._data = data = before.value or b""
        if data and data[0] == TIMED:
            data, self._timers, self._expires = unpack(data)
            self._data = b"" if 0 < self._expires <= time else data
        self.value = _decoded(self._state, self._data) if self._data else None
        return self

    def assign(self, value: Any) -> None:
        self.value, self._is_assigned = value, True

    def close_at(self, due: int) -> None:
        """For a window that a record is added to."""
        self._closes = due

    def set_timer(self, name: str, after: Duration | None, at: int | None) -> None:
        self._check_timer(name)
        if (after is None) == (at is None):
            raise TypeError("set_timer takes either after= or at=.")
        due = self._since + milliseconds(after, "after") if at is None else at
        is_in_seconds = at is not None and self._time > _YEAR_2001_MS and type(at) is int and at < _YEAR_2001_MS // 10
        if type(due) is not int or not 0 <= due < _LATEST_MS or is_in_seconds:
            raise ValueError(f"at must be whole milliseconds since the epoch, as record.timestamp is, not {at!r}.")
        self._timers = {**(self._timers or {}), name: due}

    def cancel_timer(self, name: str) -> None:
        self._check_timer(name)
        self.fired(name)

    def fired(self, name: str) -> None:
        if self._timers is not None:
            self._timers.pop(name, None)

    def change(self) -> Change | None:
        """None if it is as it was. Raises TypeError."""
        state, data = self._state, b""
        if self.value is not None and (data := _encoded(state, self.value)) != self._data:
            _check_fit(state, data, self.value)
        if self._is_assigned or data != self._data:
            # A forwarded record, or a timer that was set in the past, may have an earlier time than the last change.
            changed_at = max(self._time, self._since) if self._since < _LATEST_MS else self._time
            self._expires = max(self._expires, changed_at + state._ttl_ms) if state._ttl_ms else 0
        if self._closes:
            self._timers = {CLOSE: self._closes} if data else None
        value = pack(data, self._timers or {}, self._expires) if self._timers or self._expires else data or None
        return None if value == self._before.value else changed(self._before, value)

    def _check_timer(self, name: str) -> None:
        if not self._layout.has_timers:
            state = self._state
            why = "has windows" if state._window_ms else "has no @app.on_timer function"
            raise TypeError(f"State {state.name} {why}, so it takes no timers.")
        if not isinstance(name, str) or len(name) > _LONGEST_NAME:
            raise TypeError(f"A timer's name is text of up to {_LONGEST_NAME} characters.")


def _decoded(state: State, data: bytes) -> Any:
    try:
        return state._quick(data)
    except Exception:
        pass
    try:
        return state._from_json(data)
    except Exception as error:
        raise UnreadableState(
            f"What state {state.name} has stored for this key does not fit its type: {error}. Change the type so that "
            f"it does, as with a default for a new field. Or delete it with kafkasup state reset {state.name} --key."
        ) from None


def _encoded(state: State, value: Any) -> bytes:
    try:
        return to_json(value)
    except Exception as error:
        raise TypeError(f"context.state cannot be stored in state {state.name}: {redacted(error)}") from None


def _check_fit(state: State, data: bytes, value: Any) -> None:
    """Or the key's next record would be the one to fail, and for ever. Or it would build on another value."""
    try:
        read_back = state._quick(data)
    except Exception:
        try:
            read_back = state._from_json(data)
        except Exception as error:
            raise TypeError(f"context.state does not fit the type of state {state.name}: {error}") from None
    if not (read_back is value or is_alike(value, read_back)):
        raise TypeError(
            f"context.state would read back from state {state.name} as another value, because it is stored as JSON. "
            "Give the state a type that names its keys and values, such as dict[int, Decimal]. A model must write each "
            "field as it reads it."
        )
