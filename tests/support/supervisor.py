"""A real `kafkasup start` in a process of its own."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path
from tempfile import TemporaryFile
from typing import get_args

import psutil
from prometheus_client.parser import text_string_to_metric_families

from kafkasup.shared.errors import Trouble
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.logs import EventName
from kafkasup.supervisor.control import ask_for_json, ask_for_overview
from kafkasup.supervisor.protocol import GetStatus
from tests.support.waiting import wait_until
from tests.support.wording import is_in_the_source

KAFKASUP = [sys.executable, "-m", "kafkasup"]
JSON = "--log-format", "json"
"""The flags for a supervisor whose `entries` or `events` a test reads."""
warm_python = None
"""A WarmPython, while pytest runs. Benchmarks and chaos runs start a fresh interpreter each time."""
_TEXT_LINE = re.compile(r"\S+ \S+ [A-Z]+ +slot=")


def clean_environ(**extra):
    return {name: value for name, value in os.environ.items() if not re.match("KAFKASUP_(?!PLAIN_)", name)} | extra


def kafkasup(*arguments, cwd, env=None, typed=""):
    """Run a command that ends by itself."""
    with (
        TemporaryFile("w+") as stdin,
        TemporaryFile("w+") as out,
        TemporaryFile("w+") as err,
    ):
        stdin.write(typed)
        stdin.seek(0)
        process = _start(KAFKASUP, arguments, cwd, env, stdin=stdin, stdout=out, stderr=err)
        try:
            process.wait(90)
        finally:
            process.kill()
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(process.args, process.returncode, out.read(), err.read())


def _start(command, arguments, cwd, env, **streams):
    """In a session of its own, for a share of the CPU like that of a worker."""
    arguments, env = list(map(str, arguments)), clean_environ(**env or {})
    files = [streams[name] for name in ("stdin", "stdout", "stderr")]
    is_usual = command == KAFKASUP and all(hasattr(each, "fileno") for each in files)
    if warm_python and is_usual and warm_python.can_run_with(env):
        return warm_python.start(arguments, cwd, env, files)
    return subprocess.Popen([*command, *arguments], cwd=cwd, env=env, start_new_session=True, **streams)


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


class Supervisor:
    def __init__(self, arguments, *, cwd, run_dir, log, env=None, command=KAFKASUP, **streams):
        """`streams` replace the log as its stdout or stderr."""
        self.run_dir = run_dir
        self._log = log
        self._http = None
        with log.open("ab") as file, open(os.devnull) as nothing:
            streams = {"stdin": nothing, "stdout": file, "stderr": file} | streams
            self.process = _start(command, ["start", *arguments], cwd, env, **streams)

    def log(self):
        """For the log's form, and for text that is not kafkasup's: what the app printed, a frame, a secret."""
        return self._log.read_text()

    def entries(self, *, after=None, naming="", **fields):
        """The lines of a JSON log that have these fields, and a name or number in their message.

        `after` is an event that must have happened. Only what follows its first line counts.
        """
        lines = self.log().split("\n")[:-1]
        found = [json.loads(line) for line in lines if line.startswith('{"time"')]
        assert not any(map(_TEXT_LINE.match, lines)), "Start it with *JSON."
        if after is not None:
            found = found[[each.get("event") for each in found].index(after) + 1 :]
        return [each for each in found if fields.items() <= each.items() and naming in each["message"]]

    def events(self, name, **which):
        assert name in get_args(EventName), f"There is no event {name}."
        return self.entries(event=name, **which)

    def says(self, words):
        """How often the log has them. Only for where the wording is the point, as when it must name a cause."""
        return self.log().count(words)

    def never_says(self, words):
        """Fails if kafkasup could not say them at all, since the check would then hold for ever."""
        assert is_in_the_source(words), f"No message has the words {words!r} any more."
        return not self.says(words)

    def status(self):
        return ask_for_json(self.run_dir / "control.sock", GetStatus())

    def pids(self):
        return [worker["pid"] for worker in self.workers()]

    def get(self, path, method="GET"):
        """The status and text of an answer from its --http port."""
        if self._http is None:
            self._http = self.wait_for(self._served_at, "it serves HTTP")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(urllib.request.Request(self._http + path, method=method), timeout=30) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def _served_at(self):
        if said := re.search(r"on (http://\S+)\.", self.log()):
            return said[1]
        return self.workers() and f"http://{self.status()['http']}"

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        samples = (
            each for family in text_string_to_metric_families(self.get("/metrics")[1]) for each in family.samples
        )
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())

    def workers(self):
        """Empty until the supervisor answers."""
        try:
            return self.status()["workers"]
        except Trouble:
            return []

    def partitions(self):
        return [(t, n) for worker in self.workers() for t, numbers in worker["partitions"].items() for n in numbers]

    def problems(self):
        return "\n".join(problem for worker in self.workers() for problem in worker["problems"])

    def wait_for(self, condition, what, timeout_s=45):
        def check():
            result = condition()
            assert result or self.process.poll() is None, f"The supervisor ended before: {what}\n{self.log()[-3000:]}"
            return result

        return wait_until(check, lambda: f"{what}\n{self.workers()}", timeout_s)

    def wait_for_log(self, text, timeout_s=45):
        """For text that is not kafkasup's."""
        self.wait_for(lambda: text in self.log(), f"the log has {text!r}", timeout_s)

    def wait_for_event(self, name, **which):
        """Returns the first."""
        return self.wait_for(lambda: self.events(name, **which), f"the event {name} {which}")[0]

    def wait_until_it_says(self, words, timeout_s=45):
        self.wait_for(lambda: self.says(words), f"the log says {words!r}", timeout_s)

    def wait_running(self):
        self.wait_for(lambda: {worker["state"] for worker in self.workers()} == {"running"}, "all workers run")
        return self.workers()

    def wait_draining(self):
        """`status` says so as soon as the first worker has been asked to. Its next heartbeat shows that it knows."""
        self.wait_for(lambda: self.workers()[0]["state"] == "draining", "it is asked to drain")
        asked_at = time.monotonic()

        def has_heard():
            overview = ask_for_overview(RunDir(self.run_dir))
            return overview.at - overview.workers[0].silent_s > asked_at

        self.wait_for(has_heard, "it drains")

    def wait(self):
        return self.process.wait(90)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()
