import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.scene import keyed
from tests.support.supervisor import JSON, kafkasup


@pytest.mark.long
def test_eight_pinned_workers_consume_32_partitions(scene, scheme):
    topic = scene.topic(32)
    config = f'brokers = "{scene.kafka.broker.address}"\ngroup = "{scene.group}"\ntopics = ["{topic}"]\n'
    (scene.folder / "kafkasup.toml").write_text(config + f"scheme = {scheme}\n")
    # Work is under way while the members join, so this also covers the rebalances of a cold start.
    scene.produce(keyed(8000, 500, sleep=0.002))
    supervisor = scene.start_with(["--procs", 8, "--threads", 4, *JSON], scene.folder / ".kafkasup")
    supervisor.wait_for(
        lambda: [len(each["partitions"].get(topic, ())) for each in supervisor.workers()] == [4] * 8, "an even spread"
    )
    scene.produce(keyed(8000, 500, sleep=0.002))
    scene.assert_promises()

    workers = json.loads(kafkasup("status", "--json", cwd=scene.folder).stdout)["workers"]
    assert [worker["slot"] for worker in workers] == list(range(8))
    assert sum(worker["processed"] for worker in workers) == 16000
    assert {worker["pid"] for worker in workers} == {run.pid for run in scene.history.runs()}
    allowed = psutil.Process().cpu_affinity()
    for worker in workers:
        assert (worker["state"], worker["restarts"]) == ("running", 0)
        assert len(worker["cpus"]) < len(allowed) or len(allowed) == 1
        for thread in psutil.Process(worker["pid"]).threads():
            assert psutil.Process(thread.id).cpu_affinity() == worker["cpus"]
    assert bool(supervisor.says("more workers (8) than CPUs")) == (len(allowed) < 8)
    assert scene.kafka.lag_by_kafkas_tool(scene.group) == {(topic, n): 0 for n in range(32)}

    assert kafkasup("stop", cwd=scene.folder).returncode == 0
    assert supervisor.wait() == 0
    assert scene.kafka.members(scene.group) == []
    assert supervisor.entries(level="ERROR") == []


def test_init_writes_an_app_that_runs(scene):
    folder = scene.folder
    (folder / "app.py").unlink()
    assert kafkasup("init", cwd=folder).returncode == 0
    scene.produce([{"value": b"secret-payload"}], scene.topic(1, name="orders"))
    supervisor = scene.start_with(["-b", scene.kafka.broker.address], folder / ".kafkasup")
    supervisor.wait_for_log("app: Got <Record orders[0]@0 key=None attempt=1> with 14 bytes.")
    assert len(supervisor.workers()) <= len(psutil.Process().cpu_affinity())
    assert "orders[0]" in supervisor.wait_for(
        lambda: supervisor.partitions() and kafkasup("status", cwd=folder).stdout, "a table"
    )
    assert supervisor.stop() == 0
    scene.kafka.delete_topic("orders")


@pytest.mark.long
@pytest.mark.parametrize(
    ("source", "compiler", "build"), [("wheel", "cc", "compiled"), ("git", "false", "plain Python")]
)
def test_an_installed_copy_runs_outside_the_checkout(scene, source, compiler, build):
    def run(*command, cwd=scene.folder):
        env = os.environ | {"CC": compiler, "KAFKASUP_PLAIN_PYTHON": "0"}
        return subprocess.run(command, cwd=cwd, env=env, check=True, capture_output=True, text=True).stdout

    uv, copy = Path(sys.executable).with_name("uv"), scene.folder / "checkout"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "*.so", "build", "dist")
    shutil.copytree(Path(__file__).parents[2], copy, symlinks=True, ignore=ignored)
    if source == "wheel":
        run(uv, "build", "--out-dir", "dist", copy)  # By way of the sdist.
        (wanted,) = (scene.folder / "dist").glob("*.whl")
    else:
        run("git", "init", cwd=copy)
        run("git", "add", ".", cwd=copy)
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "test", cwd=copy)
        wanted = f"git+{copy.as_uri()}"
    run(uv, "venv", "--python", sys.executable, "env")
    run(uv, "pip", "install", "--python", "env/bin/python", wanted)
    shutil.rmtree(copy)
    assert run("env/bin/kafkasup", "--version").endswith(f", {build}\n")

    topic = scene.topic(4)
    scene.produce(keyed(200, 10))
    arguments = ["-b", scene.kafka.broker.address, "-g", scene.group, "-t", topic, "--procs", 2]
    supervisor = scene.start_with(arguments, scene.folder / ".kafkasup", command=[scene.folder / "env/bin/kafkasup"])
    scene.assert_promises()
    assert supervisor.stop() == 0
    assert list((scene.folder / "env").glob("lib/*/site-packages/kafkasup/py.typed"))
