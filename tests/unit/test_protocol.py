"""The lines on the control socket."""

import json
import selectors
import socket
import threading

import pytest

from kafkasup.shared.errors import Trouble
from kafkasup.shared.ipc.problems import Problem, ProblemKind
from kafkasup.supervisor import protocol
from kafkasup.supervisor.control import ControlServer, OtherVersion, ask
from kafkasup.supervisor.version import installed_version
from tests.unit.test_top import host


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts a server that gives one answer, or raises it. Returns the requests that it acts on."""
    monkeypatch.chdir(tmp_path)
    selector, ended, acted_on, servers = selectors.DefaultSelector(), threading.Event(), [], []

    def loop():
        while not ended.is_set():
            for key, _ in selector.select(0.01):
                key.data()

    def serve(answer, version=None):
        def act(request):
            acted_on.append(request)
            if isinstance(answer, Trouble):
                raise answer
            return answer

        servers.append(ControlServer(tmp_path / "control.sock", version or installed_version(), selector, act))
        thread.start()
        return acted_on

    thread = threading.Thread(target=loop)
    yield serve
    ended.set()
    thread.join()
    servers[0].close_in_child()
    selector.close()


def reply_to(line):
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(10)
        client.connect("control.sock")
        client.sendall(json.dumps(line).encode() + b"\n")
        return json.loads(client.makefile().readline())


def test_an_overview_arrives_whole(serve, tmp_path):
    overview = host(1).host[-1].overview
    overview.workers[0].problems.append(Problem("All fail.", ProblemKind.OUTAGE, ("orders", 0, 7), True))
    assert serve(overview) == []
    assert ask(tmp_path / "control.sock", protocol.GetOverview()) == overview
    assert protocol.Status.of(overview).workers[0].problems == ["All fail."]


def test_a_refusal_by_the_same_version_keeps_its_words(serve, tmp_path):
    acted_on = serve(Trouble("The supervisor is stopping."))
    with pytest.raises(Trouble, match=r"^The supervisor is stopping\.$"):
        ask(tmp_path / "control.sock", protocol.Scale(4, None))
    assert acted_on == [protocol.Scale(4, None)]


@pytest.mark.parametrize("asked", [protocol.Scale(4, None), protocol.StartReload(), protocol.GetStatus()])
def test_another_version_does_nothing(serve, tmp_path, asked):
    acted_on = serve(protocol.Done(), version="later")
    with pytest.raises(OtherVersion, match=f"kafkasup stop --run-dir {tmp_path}`"):
        ask(tmp_path / "control.sock", asked)
    assert acted_on == []


def test_the_lasting_requests_need_no_version(serve):
    acted_on = serve(protocol.Begun(35.0))
    assert reply_to({"command": "stop"}) == reply_to({"command": "status"}) == {"within_s": 35.0}
    assert acted_on == [protocol.Stop(), protocol.GetStatus()]


@pytest.mark.parametrize("line", [{}, {"command": "reload"}, {"command": "StartReload"}, {"command": []}])
def test_any_other_line_with_no_version_is_from_another_one(serve, line):
    acted_on = serve(protocol.Done())
    assert "another version" in reply_to(line)["error"]
    assert acted_on == []


@pytest.mark.parametrize("asked", [None, {}, {"command": "dance"}, {"command": "Scale", "workers": "4", "set": None}])
def test_a_malformed_request_is_refused(serve, asked):
    acted_on = serve(protocol.Done())
    assert reply_to({"version": installed_version(), "request": asked})["error"].startswith("There is no such request")
    assert acted_on == []
