"""Whose fault an exception is, by what the app has said of its class, and else by the defaults. Pure."""

import gzip
from collections.abc import Iterator

from kafkasup.shared.api.decoding import DecodeError
from kafkasup.shared.api.functions import Handler
from kafkasup.shared.api.outputs import Cause, SendError
from kafkasup.worker.app.transient import http_status, transient_class
from kafkasup.worker.core.failure import Fault

_SAY_NOTHING = Exception, BaseException, DecodeError
"""In no_retry these cover an outage too, which cannot be what the app meant."""
_LONGEST_CHAIN = 32
# A subclass can hide each of these behind a property that raises.
_CAUSE, _CONTEXT = vars(BaseException)["__cause__"], vars(BaseException)["__context__"]
_MEMBERS = vars(BaseExceptionGroup)["exceptions"]


def whose_fault(error: BaseException, handler: Handler) -> Fault:
    """The nearest class of the exception that says something decides, and after that its causes. Never raises."""
    by_default = _transient_by_default(error, handler)
    for kind in type(error).__mro__:
        if kind in handler.no_retry and kind not in _SAY_NOTHING:
            return Fault.RECORD
        if kind is by_default or kind in (handler.transient or ()):
            return Fault.SERVICE
    if issubclass(type(error), SendError) and (cause := object.__getattribute__(error, "_cause")) is not Cause.APP:
        return Fault.RECORD if cause is Cause.OUTPUT else Fault.SERVICE
    chain = list(with_causes(error))
    for each in chain[1:]:
        if issubclass(type(each), handler.transient or ()) or _transient_by_default(each, handler) is not None:
            return Fault.SERVICE
    if issubclass(type(error), handler.no_retry) and not any(map(_may_be_of_a_service, chain)):
        return Fault.RECORD
    return Fault.UNKNOWN


def _transient_by_default(error: BaseException, handler: Handler) -> type | None:
    """The app's own classes add to the defaults. Only an empty list switches those off."""
    return None if handler.transient == () else transient_class(error)


def _may_be_of_a_service(error: BaseException) -> bool:
    """A decoder that calls a service, and gets such an error, may not be judging the record."""
    kind = type(error)
    return (issubclass(kind, OSError) and not issubclass(kind, gzip.BadGzipFile)) or http_status(error) >= 500


def with_causes(error: BaseException) -> Iterator[BaseException]:
    """Also those that `from None` hides, as HTTP clients do to shorten a traceback. A chain can be a loop."""
    chain = [error]
    for each in chain:
        if (behind := _CAUSE.__get__(each)) is not None or (behind := _CONTEXT.__get__(each)) is not None:
            chain.append(behind)
        if issubclass(type(each), BaseExceptionGroup):
            chain += _MEMBERS.__get__(each)
        del chain[_LONGEST_CHAIN:]
        yield each
