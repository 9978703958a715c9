"""Turns what went wrong in the app's code into bounded text, and logs it."""

import contextlib
import functools
import threading
import traceback
from collections import Counter
from collections.abc import AsyncGenerator, Coroutine, Generator
from dataclasses import replace
from types import TracebackType

from kafkasup.shared.api.codec import RegistryError
from kafkasup.shared.api.outputs import Cause, SendError
from kafkasup.shared.api.retry import Retry, seconds_of
from kafkasup.shared.ipc.deaths import TIMED_OUT, name_of
from kafkasup.shared.logs import EventName, logger_for
from kafkasup.worker.app.fault import with_causes
from kafkasup.worker.core.failure import Failure, Fault

_MESSAGE_CHARS = 1000
_TRACE_CHARS = 4000
_EACH_SECOND = 10
TIMEOUT_TEXT = "The handler timed out: it ran for longer than handler_timeout, or its own timeout."


class HandlerTimeout(Exception):
    __module__ = "kafkasup"  # As dead letters name it.


class Unwritable(SendError):
    """The partition that an output goes to takes no writes just now."""

    __module__ = "kafkasup"
    _cause = Cause.TOPIC


class Postponed(Exception):
    """Ends an attempt that had to wait for its outputs, and got no answer. The record is not charged with that."""


class FailedEarlier(Exception):
    """Its argument is the Failure of this very attempt, which the slot's last worker has made."""


class TimerIsDue(Exception):
    """Ends an attempt before it has begun. Its argument is the time of the timer that comes first."""


class UnreadableState(Exception):
    """The record waits, for as long as it takes. To go on without its state would give wrong results."""

    __module__ = "kafkasup"


def failure_of(error: BaseException, fault: Fault = Fault.UNKNOWN) -> Failure:
    """It never raises, though the error is of the user's class, whose attributes may be missing or raise anything."""
    failure = Failure(_qualified(type(error)), "", name=type(error).__name__, fault=fault)
    with contextlib.suppress(Exception):
        failure = replace(failure, cause_kind="" if error.__cause__ is None else _qualified(type(error.__cause__)))
        described = traceback.TracebackException.from_exception(error)
        message, trace = str(described)[:_MESSAGE_CHARS], "".join(described.format())[-_TRACE_CHARS:]
        failure = replace(failure, message=message, trace=trace)
    with contextlib.suppress(Exception):
        if waits := _asked_waits(error):
            wait_s = max((each for each in waits if each is not None), default=None)
            return replace(failure, fault=Fault.NOBODY, wait_s=wait_s)
        # Records that need neither go on succeeding, which says nothing against this one.
        if any(isinstance(each, RegistryError | Unwritable | UnreadableState) for each in with_causes(error)):
            return replace(failure, fault=Fault.SERVICE, is_certain=True)
    return failure


def _asked_waits(error: BaseException) -> list[float | None]:
    """Empty unless it is a Retry, or a group of nothing else. Raises for a Retry with no valid wait."""
    if isinstance(error, BaseExceptionGroup):
        members = [_asked_waits(each) for each in error.exceptions]
        return [wait for waits in members for wait in waits] if all(members) else []
    return [seconds_of(error.after)] if isinstance(error, Retry) else []


def apps_trace(error: BaseException) -> str:
    """Its traceback, without the frames of kafkasup and of the import system that lead up to the app's code."""
    # Such as the cause of a DecodeError, which only repeats it.
    is_cause_ours = error.__cause__ is not None and not (_apps_frames(error) or _apps_frames(error.__cause__))
    return "".join(traceback.format_exception(type(error), error, _apps_frames(error), chain=not is_cause_ours))


def _apps_frames(error: BaseException) -> TracebackType | None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(("kafkasup.", "importlib", "contextlib")):
        frames = frames.tb_next
    return frames


def failure_of_death(cause: int) -> Failure:
    name = name_of(cause)
    if cause == TIMED_OUT:
        return Failure("kafkasup.HandlerTimeout", TIMEOUT_TEXT, name=name)
    return Failure("kafkasup.ProcessDied", f"The process died with {name} while this record ran alone.", name=name)


def refuse_unrun(result: object) -> None:
    """Raises if a function returned work that has not run. It takes a wrapper, or a missing await, to get this far."""
    if _is_unrun(kind := type(result)):  # type: ignore[arg-type]
        if isinstance(result, Coroutine | Generator):
            result.close()
        raise TypeError(f"The function returned a {kind.__name__}, so its work has not been done.")


@functools.lru_cache
def _is_unrun(kind: type) -> bool:
    return issubclass(kind, Coroutine | Generator | AsyncGenerator)


def _qualified(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


class FailureLog:
    """Logs failures, but not so many that an outage buries the log. A flood of one error hides no other."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._second = self._unlogged = 0
        self._logged: Counter[object] = Counter()

    def write(
        self, text: str, trace: str, now: float, event: EventName | None = None, **fields: str | float | None
    ) -> None:
        with self._lock:
            if int(now) != self._second:
                self._second, self._logged = int(now), Counter()
            if self._logged[error := fields.get("error")] == _EACH_SECOND:
                self._unlogged += 1
                return
            self._logged[error] += 1
            unlogged, self._unlogged = self._unlogged, 0
        text += f" {unlogged} earlier failures were not logged." if unlogged else ""
        logger_for(event, **fields).bind(detail=trace).warning(text)
