"""Tells an attempt that failed from one that merely did not finish, and which errors are not fit to be quoted."""

import asyncio

from kafkasup.shared.api.decoding import DecodeError
from kafkasup.shared.api.outputs import SendError
from kafkasup.shared.api.retry import Retry
from kafkasup.shared.api.store import Fenced
from kafkasup.worker.app.errors import TIMEOUT_TEXT, HandlerTimeout, Postponed
from kafkasup.worker.app.forks import end_if_forked

_NO_FAILURES = {
    "retry": Retry,
    "postponed": Postponed,
    "fenced": Fenced,
    "cancelled": asyncio.CancelledError | KeyboardInterrupt | GeneratorExit,
}


def ending_of(error: BaseException) -> BaseException | str:
    """The exception to report, or a word for an end that is no failure. Call while `error` is being handled."""
    end_if_forked()
    if isinstance(error, asyncio.CancelledError) and error.args == (TIMEOUT_TEXT,):
        return HandlerTimeout(TIMEOUT_TEXT).with_traceback(error.__traceback__)
    return next((word for word, kind in _NO_FAILURES.items() if isinstance(error, kind)), error)


def codec_error_in(error: BaseException | None) -> BaseException | None:
    """What a decoder or an encoder raised, if that led to `error`. They quote the data that they refuse."""
    waiting, seen = [error], set()
    while waiting:
        if (each := waiting.pop()) is None or id(each) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, DecodeError | SendError) and each.__cause__ is not None:
            return each.__cause__
        waiting += each.__cause__, each.__context__
        if isinstance(each, BaseExceptionGroup):
            waiting += each.exceptions
    return None
