import errno
import gzip
import socket
import sqlite3
from concurrent.futures.process import BrokenProcessPool

import django.db
import psycopg
import pytest

from kafkasup import App, DecodeError, Record, SendError
from kafkasup.testing import run
from kafkasup.worker.app.fault import Fault
from tests.support.faults import fault_of


class Declined(ConnectionError):
    pass


def caused(error, cause, *, implicitly=False):
    setattr(error, "__context__" if implicitly else "__cause__", cause)
    return error


def hidden(error, cause):
    """As `raise error from None` leaves it."""
    error.__context__, error.__suppress_context__ = cause, True
    return error


class Answered(OSError):
    def __init__(self, status):
        self.status_code = status


@pytest.mark.parametrize(
    "error",
    [
        ConnectionResetError(),
        TimeoutError(),
        OSError(errno.EHOSTUNREACH, "No route to host"),
        caused(DecodeError(), socket.gaierror()),
        BrokenProcessPool(),
        sqlite3.OperationalError(),
        psycopg.errors.AdminShutdown(),
        django.db.InterfaceError(),
        caused(ValueError(), caused(KeyError(), ConnectionError(), implicitly=True)),
        caused(DecodeError(), TimeoutError()),
        hidden(ValueError(), ConnectionRefusedError()),
        Answered(503),
        ExceptionGroup("tasks", [ValueError(), TimeoutError()]),
    ],
    ids=repr,
)
@pytest.mark.parametrize("no_retry", [(), Exception])
def test_what_means_an_outage_by_default(error, no_retry):
    assert fault_of(error, no_retry=no_retry) is Fault.SERVICE


@pytest.mark.parametrize(
    ("error", "options", "fault"),
    [
        (ValueError(), {}, Fault.UNKNOWN),
        (psycopg.IntegrityError(), {}, Fault.UNKNOWN),
        (caused(DecodeError(), ValueError()), {}, Fault.RECORD),
        (caused(DecodeError(), gzip.BadGzipFile()), {}, Fault.RECORD),
        (caused(DecodeError(), OSError("503 Service Unavailable")), {}, Fault.UNKNOWN),
        (ValueError(), {"no_retry": Exception}, Fault.RECORD),
        (Declined(), {"no_retry": Declined}, Fault.RECORD),
        (ConnectionError(), {"no_retry": OSError}, Fault.SERVICE),
        (caused(KeyError(), TimeoutError()), {"no_retry": KeyError}, Fault.RECORD),
        (KeyError(), {"no_retry": LookupError, "transient": KeyError}, Fault.SERVICE),
        (ConnectionError(), {"transient": KeyError}, Fault.SERVICE),
        (caused(ValueError(), KeyError()), {"transient": LookupError}, Fault.SERVICE),
        (Answered(503), {"no_retry": OSError}, Fault.SERVICE),
        (Answered(404), {"no_retry": OSError}, Fault.RECORD),
        (Answered(503), {"no_retry": Answered}, Fault.RECORD),
        (Answered(503), {"transient": ()}, Fault.UNKNOWN),
        (type("Refund", (Exception,), {"code": 503})(), {}, Fault.UNKNOWN),
        (type("ReadOnlyError", (Exception,), {})(), {}, Fault.UNKNOWN),
        (ConnectionError(), {"transient": ()}, Fault.UNKNOWN),
    ],
)
def test_the_nearest_class_that_the_app_names_decides(error, options, fault):
    assert fault_of(error, **options) is fault


def explode(*_):
    raise SystemExit


class Explosive:
    __eq__ = __bool__ = __getattr__ = __getitem__ = __call__ = __iter__ = explode


@pytest.mark.parametrize(
    "members",
    [
        {"__getattr__": explode},
        {"__getattribute__": explode},
        {"__getattr__": lambda self, name: Explosive()},
        {"__bool__": explode, "__eq__": explode, "__module__": None},
        {"response": {"Error": None}, "args": None, "__module__": "pymysql"},
        dict.fromkeys(["__cause__", "__context__", "__class__", "errno", "exceptions", "status"], property(explode)),
    ],
)
@pytest.mark.parametrize(
    ("base", "fault"),
    [
        (OSError, Fault.UNKNOWN),
        (SendError, Fault.UNKNOWN),
        (ExceptionGroup, Fault.UNKNOWN),
        (ConnectionError, Fault.SERVICE),
        (sqlite3.OperationalError, Fault.SERVICE),
    ],
)
def test_an_odd_class_is_judged_by_its_bases(members, base, fault):
    odd = base.__new__(type("Odd", (base,), members), "", [ValueError()])
    assert [fault_of(odd), fault_of(caused(ValueError(), odd))] == [fault, fault]


def test_a_chain_that_is_a_loop_ends():
    error = ValueError()
    assert fault_of(caused(error, caused(KeyError(), error))) is Fault.UNKNOWN


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"transient": [42]}, "takes exception classes"), ({"transient": OSError, "no_retry": OSError}, "both")],
)
def test_options_that_cannot_work_are_refused(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        fault_of(ValueError(), **options)


def test_a_test_run_gives_a_transient_error_its_attempts_and_no_more():
    def handle(record):
        raise ConnectionError

    app = App()
    app.handler("t")(handle)
    assert [record.attempt for record, _ in run(app, [Record()]).dead_letters] == [3]
