"""The commands of one version, and a supervisor of another. It needs no broker to answer them."""

import json
import shutil
import signal
from pathlib import Path

import pytest

import kafkasup as package
from tests.support.supervisor import Supervisor, kafkasup
from tests.upgrade.releases import PRESENT, environ

REFUSAL = "kafkasup: The supervisor runs another version of kafkasup than this command."
FEW = "reload", "pause orders"
MORE = "status", "scale 2", "resume", "skip orders:0:1 -y", "seek --to earliest -y", "stacks", "top --once", "lag"


@pytest.fixture
def start(tmp_path, no_broker):
    (tmp_path / "app.py").write_text(
        "import kafkasup\napp = kafkasup.App()\napp.handler('orders')(lambda record: None)"
    )
    started = []

    def start(env):
        flags = "-b", no_broker, "-g", "shop", "--procs", 1, "--no-pin", "--drain-timeout", 1
        started.append(Supervisor(flags, cwd=tmp_path, run_dir=tmp_path / ".kafkasup", log=tmp_path / "log", env=env))
        started[-1].wait_for(lambda: any(started[-1].pids()), "it has a worker")
        return started[-1]

    yield start
    for supervisor in started:
        supervisor.kill()


@pytest.mark.parametrize("refused", [FEW, pytest.param(MORE, marks=pytest.mark.long)], ids=["few", "more"])
@pytest.mark.parametrize("is_upgrade", [True, False], ids=["new command", "new supervisor"])
def test_only_stop_and_status_as_json_work_and_the_rest_say_why_not(start, tmp_path, released, is_upgrade, refused):
    of_command, of_supervisor = (PRESENT, released) if is_upgrade else (released, PRESENT)
    supervisor = start(environ(of_supervisor))
    pids = supervisor.pids()

    def run(*words):
        return kafkasup(*words, cwd=tmp_path, env=environ(of_command))

    for command in refused:
        done = run(*command.split())
        assert (done.returncode, done.stdout, done.stderr[: len(REFUSAL)]) == (1, "", REFUSAL), command
    status = json.loads(run("status", "--json").stdout)
    assert (status["state"], [each["pid"] for each in status["workers"]]) == ("running", pids)
    assert not [*supervisor.run_dir.glob("pauses.json"), *supervisor.run_dir.glob("orders/*")]

    _, *advised = done.stderr.split("`")[1].split()
    assert run(*advised).stdout == "Stopped.\n"
    assert supervisor.wait() == 0


def test_stop_still_makes_sure_which_supervisor_is_meant(start, tmp_path, no_broker, released):
    supervisor = start(environ(released))
    wrong = kafkasup("stop", "-g", "other", cwd=tmp_path)
    assert (wrong.returncode, "has group shop" in wrong.stderr) == (78, True)
    assert supervisor.status()["state"] == "running"
    assert kafkasup("stop", "-g", "shop", "-b", no_broker, cwd=tmp_path).returncode == 0
    assert supervisor.wait() == 0


def test_an_install_under_a_running_supervisor_is_noticed_though_the_number_stays(start, tmp_path):
    installed = tmp_path / "site/kafkasup"
    shutil.copytree(Path(package.__file__).parent, installed)
    supervisor = start(env := {"PYTHONPATH": str(installed.parent)})
    pids = supervisor.pids()
    assert kafkasup("status", cwd=tmp_path).returncode == 0, "the same source in another place is the same version"

    with (installed / "shared/errors.py").open("a") as file:
        file.write("# A later version.\n")
    assert kafkasup("reload", cwd=tmp_path, env=env).stderr.startswith(REFUSAL)
    supervisor.process.send_signal(signal.SIGHUP)
    supervisor.wait_until_it_says("It takes a restart to change the version of kafkasup.")
    assert supervisor.pids() == pids
