"""The control socket: one line of JSON each way. Only the supervisor's own user can open it.

A command sends its `version` and a `request`. The supervisor sends its own `version`, and an `answer` or an `error`. It
acts only if the two versions are the same. A `LastingRequest` may also come bare, and then so does its answer.
"""

import contextlib
import functools
import json
import os
import selectors
import shlex
import socket
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from kafkasup.shared.errors import Trouble
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.supervisor.overview import Overview
from kafkasup.supervisor.protocol import A, AnyRequest, GetOverview, LastingRequest, Request, Stop, read_request
from kafkasup.supervisor.version import installed_version

_MAX_REQUEST_BYTES = 4096
_MAX_CLIENTS = 64
_LONGEST_ADDRESS, _MOVING = 100, threading.Lock()

_version_of_command = functools.cache(installed_version)


class _NotRunning(Trouble):
    pass


class OtherVersion(Trouble):
    def __init__(self, socket_path: Path) -> None:
        super().__init__(
            "The supervisor runs another version of kafkasup than this command. Use the kafkasup that started it, "
            f"or stop it with `kafkasup stop --run-dir {shlex.quote(str(socket_path.parent))}` and start it again. "
            "Only stop and status --json work between versions."
        )


class ControlServer:
    """Never blocks the parent's loop: each socket is registered with a function to call when it is ready."""

    def __init__(
        self, path: Path, version: str, selector: selectors.BaseSelector, answer: Callable[[AnyRequest], object]
    ) -> None:
        self._path = path
        self._version = version
        self._selector = selector
        self._answer = answer
        self._buffers: dict[socket.socket, bytes] = {}
        self._listener = self._listen()

    def listen_again(self) -> None:
        """For when the socket's file has been deleted. Raises OSError."""
        old, self._listener = self._listener, self._listen()
        self._selector.unregister(old)
        old.close()

    def _listen(self) -> socket.socket:
        self._path.unlink(missing_ok=True)
        listener, umask = socket.socket(socket.AF_UNIX), os.umask(0o177)
        try:
            # A socket's address holds about 100 bytes, which a full path can exceed.
            with contextlib.chdir(self._path.parent):
                listener.bind(self._path.name)
        except OSError:
            listener.close()
            raise
        finally:
            os.umask(umask)
        listener.listen()
        listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ, self._accept)
        return listener

    def close_in_child(self) -> None:
        for each in (self._listener, *self._buffers):
            each.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            client = self._listener.accept()[0]
            client.setblocking(False)
            if len(self._buffers) == _MAX_CLIENTS:
                self._drop(next(iter(self._buffers)))
            self._buffers[client] = b""
            self._selector.register(client, selectors.EVENT_READ, lambda: self._read(client))

    def _read(self, client: socket.socket) -> None:
        try:
            data = client.recv(_MAX_REQUEST_BYTES)
        except OSError:
            data = b""
        if not data:
            self._drop(client)
            return
        self._buffers[client] += data
        if b"\n" in data or len(self._buffers[client]) > _MAX_REQUEST_BYTES:
            self._buffers[client] = _as_line(self._reply(self._buffers[client]))
            self._selector.modify(client, selectors.EVENT_WRITE, lambda: self._write(client))

    def _reply(self, line: bytes) -> object:
        with contextlib.suppress(ValueError, RecursionError):
            if len(line) <= _MAX_REQUEST_BYTES and isinstance(fields := json.loads(line), dict):
                try:
                    return self._answer_to(fields)
                except Trouble as trouble:
                    return self._refusal(str(trouble))
        return self._refusal(f"A request is one JSON object on a line of up to {_MAX_REQUEST_BYTES} bytes.")

    def _answer_to(self, fields: dict[str, Any]) -> object:
        """Raises Trouble."""
        if fields.get("version") == self._version:
            return {"version": self._version, "answer": self._answer(read_request(fields.get("request")))}
        try:
            request = msgspec.convert(fields, LastingRequest)
        except msgspec.ValidationError:
            raise OtherVersion(self._path) from None
        return self._answer(request)

    def _refusal(self, why: str) -> object:
        return {"version": self._version, "error": why}

    def _write(self, client: socket.socket) -> None:
        if client not in self._buffers:  # Dropped since this round's select, to make room.
            return
        try:
            self._buffers[client] = self._buffers[client][client.send(self._buffers[client]) :]
        except OSError:
            self._drop(client)
            return
        # The connection stays open, so that `stop` can tell when this process has ended.
        if not self._buffers[client]:
            self._selector.modify(client, selectors.EVENT_READ, lambda: self._read(client))

    def _drop(self, client: socket.socket) -> None:
        if self._buffers.pop(client, None) is not None:
            self._selector.unregister(client)
            client.close()


def ask(path: Path, request: Request[A]) -> A:
    """Raises Trouble if no supervisor answers, if it refuses, or if it is of another version."""
    version = _version_of_command()
    with _exchange(path, {"version": version, "request": request}) as (reply, _):
        if reply.get("version") != version:
            raise OtherVersion(path)
    answer: A = msgspec.convert(_unless_refused(reply)["answer"], request.answer_type, str_keys=True)
    return answer


def ask_if_running(path: Path, request: Request[A]) -> A | None:
    try:
        return ask(path, request)
    except _NotRunning:
        return None


def ask_for_overview(run_dir: RunDir) -> Overview:
    return ask(run_dir.socket, GetOverview())


def ask_for_json(path: Path, request: LastingRequest) -> dict[str, Any]:
    """The answer as it came, from a supervisor of any version. Raises Trouble."""
    with _exchange(path, request) as (reply, _):
        return _unless_refused(reply)


def stop_and_wait(path: Path) -> None:
    """Returns once the supervisor's process has ended, whatever its version. Raises Trouble."""
    with _exchange(path, Stop()) as (reply, connection):
        connection.settimeout(_unless_refused(reply)["within_s"] + 10)
        connection.recv(1)


def _unless_refused(reply: dict[str, Any]) -> dict[str, Any]:
    if "error" in reply:
        raise Trouble(reply["error"])
    return reply


@contextlib.contextmanager
def _exchange(path: Path, message: object) -> Iterator[tuple[dict[str, Any], socket.socket]]:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(10)
            _connect(connection, path)
            connection.sendall(_as_line(message))
            yield json.loads(connection.makefile("rb").readline()), connection
    except (FileNotFoundError, ConnectionRefusedError):
        raise _NotRunning(f"No supervisor is running on {path.parent}. Is --run-dir or --config right?") from None
    except PermissionError:
        raise Trouble(f"Only the user who started the supervisor may open {path}.") from None
    except (OSError, ValueError) as error:
        raise Trouble(f"The supervisor on {path.parent} does not answer: {error}") from None


def _connect(connection: socket.socket, path: Path) -> None:
    if len(os.fsencode(path)) < _LONGEST_ADDRESS:
        connection.connect(str(path))
        return
    with _MOVING, contextlib.chdir(path.parent):
        connection.connect(path.name)


def _as_line(message: object) -> bytes:
    return json.dumps(msgspec.to_builtins(message)).encode() + b"\n"
