"""Commands say what is true when there is a pause, no broker or no supervisor."""

import json

import pytest

from tests.support.scene import keyed
from tests.support.supervisor import Supervisor, kafkasup


@pytest.mark.parametrize("command", ["send", "tail", "dev", "lag"])
def test_help_calls_no_group_required_that_is_not(tmp_path, command):
    assert "Required." not in kafkasup(command, "--help", cwd=tmp_path).stdout


@pytest.mark.long
def test_a_reload_with_no_broker_says_that_nothing_is_at_work(tmp_path, no_broker):
    (tmp_path / "app.py").write_text("app = lambda record: None")
    flags = "-b", no_broker, "-g", "g", "-t", "t", "--procs", 1, "--drain-timeout", 0
    supervisor = Supervisor(flags, cwd=tmp_path, run_dir=tmp_path / ".kafkasup", log=tmp_path / "log")
    try:
        supervisor.wait_for(lambda: [each["state"] for each in supervisor.workers()] == ["waiting"], "it waits")
        done = kafkasup("reload", cwd=tmp_path)
    finally:
        supervisor.kill()
    assert done.returncode == 0
    assert f"not at work yet, and keep trying. Cannot reach Kafka at {no_broker}" in done.stdout


def test_resume_says_what_it_resumed(scene):
    wide, narrow = scene.topic(3), scene.topic(1)
    scene.start().wait_running()
    scene.succeed("pause", wide)
    paused = "Paused for the whole group"
    assert scene.succeed("resume", narrow).startswith(f"There was nothing to resume.\n{paused}: {wide}.")
    assert scene.succeed("resume", "-p", 2).startswith(f"Resumed {wide}[2].\n{paused}: {wide}[0-1].")
    assert scene.succeed("resume", "--this-host").startswith(f"There was nothing to resume.\n{paused}: {wide}[0-1].")
    assert scene.succeed("resume") == f"Resumed {wide}[0-1].\nNothing is paused.\n"


def test_the_run_directory_leads_to_the_dead_letters_after_a_stop(scene, tmp_path_factory):
    topic = scene.topic(1)
    scene.write_app(f"app = App()\napp.handler({topic!r}, no_retry=ZeroDivisionError)(lambda record: 1 / 0)")
    scene.produce(keyed(1, 1))
    supervisor = scene.start("--dead-letter-topic", "{topic}.dead", topics=[])
    scene.wait_no_lag()
    assert supervisor.stop() == 0
    done = kafkasup("dlq", "list", "--json", "--run-dir", supervisor.run_dir, cwd=tmp_path_factory.mktemp("elsewhere"))
    assert done.returncode == 0, done.stderr
    assert [each["id"] for each in json.loads(done.stdout)] == [f"{topic}:0:0"]
