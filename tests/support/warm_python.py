"""Starts `python -m kafkasup` by forking an interpreter that has already imported what every supervisor imports.

The tests run that command hundreds of times, and those imports would take a quarter of their CPU. Each process still
has its own session, folder, environment and streams. Like a fresh one, it has not loaded the app or a Kafka client.

Run as a script, this file is that interpreter.
"""

import contextlib
import gc
import importlib
import json
import os
import resource
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading

_READ_AT_START = "PYTHON", "LANG", "LC_", "LD_", "TZ", "TMPDIR", "LOGURU_", "KAFKASUP_PLAIN_"
_NO_BYTECODE = "PYTHONDONTWRITEBYTECODE"


def _inherited(env):
    """What a fresh interpreter would take from the caller, and a forked one cannot."""
    read = {name: value for name, value in env.items() if name.startswith(_READ_AT_START) and name != _NO_BYTECODE}
    return read, os.sched_getaffinity(0), resource.getrlimit(resource.RLIMIT_NOFILE)


class WarmPython:
    """It starts when it is first needed."""

    def __init__(self):
        self._env, self._starting, self._process = dict(os.environ), threading.Lock(), None
        self._inherited = _inherited(self._env)

    def can_run_with(self, env):
        return _inherited(env) == self._inherited

    def start(self, arguments, cwd, env, streams):
        """`streams` are the files for its standard input, output and error."""
        with self._starting:
            if self._process is None:
                self._orders, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
                with theirs:
                    self._process = subprocess.Popen(
                        [sys.executable, __file__, str(theirs.fileno())],
                        env=self._env,
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.DEVNULL,
                        pass_fds=[theirs.fileno()],
                        start_new_session=True,
                    )
        news, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            order = json.dumps([arguments, os.path.abspath(cwd), env], default=os.fspath).encode()
            socket.send_fds(self._orders, [order], [each.fileno() for each in (theirs, *streams)])
        return Forked(arguments, news)

    def close(self):
        if self._process is not None:
            self._orders.close()
            self._process.wait()


class Forked:
    """Has the parts of a Popen that tests use. `news` brings its pid, and later its exit code."""

    def __init__(self, arguments, news):
        self.args, self._news, self._reading = arguments, news, threading.Lock()
        self.pid, self.returncode = int(news.recv(16)), None

    def poll(self):
        with self._reading:
            if self.returncode is None and self._has_ended(0):
                self.returncode = int(self._news.recv(16))
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None and not self._has_ended(timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __del__(self):
        self._news.close()

    def _has_ended(self, timeout_s):
        poller = select.poll()
        poller.register(self._news, select.POLLIN)
        return bool(poller.poll(None if timeout_s is None else timeout_s * 1000))


def _serve(orders):
    """Returns only in a process that is to run a command."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        order, descriptors, *_ = socket.recv_fds(orders, 1 << 20, 4)
        if not order:
            sys.exit()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            orders.close()
            _fork_and_report(*descriptors)
            return json.loads(order)
        for each in descriptors:
            os.close(each)


def _fork_and_report(news, *streams):
    """Returns only in the child. This process stays, to tell how that one ends."""
    if pid := os.fork():
        try:
            for stream in streams:
                os.close(stream)
            os.write(news, b"%d" % pid)
            os.write(news, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.close(news)


def _main():
    del sys.path[0]  # This folder.
    from kafkasup.supervisor import cli, launcher, parent, releases  # noqa: F401

    for module in launcher._FOR_WORKERS:
        importlib.import_module(module)
    gc.freeze()
    arguments, cwd, env = _serve(socket.socket(fileno=int(sys.argv[1])))
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:], sys.dont_write_bytecode = arguments, bool(env.get(_NO_BYTECODE))
    sys.path.insert(0, os.getcwd())
    runpy.run_module("kafkasup", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _main()
