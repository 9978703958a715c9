"""Which errors mean, by default, that a service is down or busy. It goes by codes and names, and imports no client.

A code says more than a class does: one class often serves for a deadlock and for an invalid date, or for a 503 and a
404. An error that is not known here costs a slow trickle of dead letters in an outage. A bad record that is taken for
an outage holds its key back for an hour. So these are lists of what is known to pass, and not of what is known to stay.
"""

import errno
import re
import socket
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from http import HTTPStatus
from typing import Any

_CLASSES = ConnectionError, TimeoutError, socket.gaierror, BrokenExecutor
_NAMES = re.compile(
    r"""
    # Any library's, for a connection that could not be made, took too long, or broke off.
    [^.]* \. ( \w*ConnectionError | ConnectionFailure | NetworkError
           | Timeout | TimeoutError | TimeoutException | ConnectionTimeout
           | IncompleteRead | IncompleteReadError | RemoteProtocolError | ClientPayloadError | MaxRetryError )
    | botocore \. HTTPClientError | ssl \. SSLEOFError | smtplib \. SMTPServerDisconnected
    # A failover that is under way.
    | (redis | valkey) \. (ReadOnlyError | ClusterDownError | TryAgainError | SlotNotCoveredError)
    | asyncpg \. TargetServerAttributeNotMatched
    """,
    re.VERBOSE,
)
_UNREACHABLE = errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ENETUNREACH, errno.ENETDOWN
"""Python has no subclass of ConnectionError for these."""

_HTTP_STATUSES = 408, 429, 502, 503, 504
_HTTP_STATUS_AT = "status_code", "status", "http_status", "response.status_code", "response.status"
_AWS_CODES = re.compile(
    "Throttl|ProvisionedThroughputExceeded|RequestLimitExceeded|RequestTimeout|TransactionConflict|TransactionInProgress"
)
"""AWS sends these with the status 400."""
_GRPC_CODES = "UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "ABORTED"
_MONGO_LABELS = "TransientTransactionError", "RetryableWriteError"

_SQLSTATES = (
    *("08", "28", "3D"),  # No connection, no login, or no such database.
    *("53", "57", "58"),  # The server is out of room, is stopping or starting, or has failed. A statement timed out.
    *("40000", "40001", "40003", "40P01", "55P03", "55006"),  # A conflict with another transaction.
    *("25006", "25P03", "25P04"),  # A standby, which is read-only. A transaction timed out.
)
_MYSQL_NUMBERS = {
    *range(2001, 2007), 2012, 2013, 2026, 2055, *range(1158, 1162), 1042, 1043, 1152, 1184, 4031,  # No connection.
    1044, 1045, 1049, 1129, 1130, 1142, 1143,  # No login, no right, or no such database.
    1021, 1037, 1040, 1041, 1114, 1135, 1203, 1226, 1637,  # The server is out of room.
    1047, 1053, 1317, 1927, 1969, 3024, 3032,  # It is stopping or starting. A statement was killed, or timed out.
    1020, 1180, 1205, 1213, 1412, 1613, 1614, 3101, 3572,  # A conflict with another transaction.
    1290, 1792, 1836,  # A replica, which is read-only.
    9001, 9002,  # ProxySQL cannot reach the server.
}  # fmt: skip
"""MySQL gives most errors one SQLSTATE, and mysqlclient does not pass it on."""
_SQLITE_CODES = 5, 6, 7, 8, 10, 13, 14, 15
"""BUSY, LOCKED, NOMEM, READONLY, IOERR, FULL, CANTOPEN and PROTOCOL."""
_VAGUE_NAMES = "OperationalError", "InterfaceError"
"""PEP 249 fixes these names. With no code from the database, they mean that the driver could not reach it."""
_WRAPPERS = "sqlalchemy", "django", "peewee"
_MOST_WRAPPERS = 3


def transient_class(error: BaseException) -> type | None:
    """The nearest of its classes by which it is transient. For a code, that is its own. Never raises."""
    if any(_passes(test, error) for test in _CODE_TESTS):
        return type(error)
    for kind in type(error).__mro__:
        if any(kind is each for each in _CLASSES) or _NAMES.fullmatch(f"{_package(kind)}.{kind.__name__}"):
            return kind
        if kind.__name__ in _VAGUE_NAMES and not _passes(_is_refused_by_database, error):
            return kind
    return None


def http_status(error: BaseException) -> int:
    """0 if it has none."""
    for path in _HTTP_STATUS_AT:
        if issubclass(type(status := _at(error, path)), int):
            return int.__int__(status)
    # A plain number under this name may as well be the app's own.
    return int(code) if type(code := _at(error, "code")) is HTTPStatus else 0


def _is_unreachable(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in _UNREACHABLE


def _is_http_busy(error: Any) -> bool:
    if type(error).__name__ == "BulkIndexError":  # Elasticsearch answers 200, with a status for each document.
        return any(result["status"] in _HTTP_STATUSES for each in error.errors for result in each.values())
    return http_status(error) in _HTTP_STATUSES


def _is_aws_busy(error: Any) -> bool:
    if type(answer := _at(error, "response")) is not dict:
        return False
    status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status in _HTTP_STATUSES or bool(_AWS_CODES.search(answer["Error"]["Code"]))


def _is_grpc_busy(error: Any) -> bool:
    if not _comes_from(error, "grpc"):
        return False
    # A message that is too large has the same code as a quota.
    return error.code().name in _GRPC_CODES and "larger than max" not in (error.details() or "")


def _is_mongo_busy(error: Any) -> bool:
    return _comes_from(error, "pymongo") and (error.timeout or any(map(error.has_error_label, _MONGO_LABELS)))


def _is_database_busy(error: BaseException) -> bool:
    return _database_verdict(error) is True


def _is_refused_by_database(error: BaseException) -> bool:
    return _database_verdict(error) is False


def _database_verdict(error: Any) -> bool | None:
    """Whether the database's code is a transient one. None if there is no code."""
    for _ in range(_MOST_WRAPPERS):
        if _at(error, "connection_invalidated") is True:  # SQLAlchemy knows each driver's words for a lost connection.
            return True
        if _package(type(error)) not in _WRAPPERS or error.__cause__ is None:
            break
        error = error.__cause__
    if _comes_from(error, "pymysql", "MySQLdb", "mysql", "asyncmy"):
        number = error.args[0] if error.args else None
        return number in _MYSQL_NUMBERS if type(number) is int and number > 0 else None
    if type(code := _at(error, "sqlite_errorcode")) is int:
        return code & 0xFF in _SQLITE_CODES
    for name in "sqlstate", "pgcode":
        if type(state := _at(error, name)) is str and state:
            return state.startswith(_SQLSTATES)
    # asyncpg has an InterfaceError for a value that it cannot send.
    return False if isinstance(error, ValueError) else None


_CODE_TESTS = _is_unreachable, _is_http_busy, _is_aws_busy, _is_grpc_busy, _is_mongo_busy, _is_database_busy


def _passes(test: Callable[[BaseException], bool], error: BaseException) -> bool:
    try:
        return bool(test(error))
    except BaseException:  # What looked like a client's attribute is something else.
        return False


def _at(error: object, path: str) -> Any:
    try:
        for name in path.split("."):
            error = getattr(error, name, None)
    except BaseException:  # It is the user's class, and a property may raise anything.
        return None
    return error


def _comes_from(error: BaseException, *packages: str) -> bool:
    return any(_package(kind) in packages for kind in type(error).__mro__)


def _package(kind: type) -> str:
    module = _at(kind, "__module__")
    return module.partition(".")[0] if type(module) is str else "_"
