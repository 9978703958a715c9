"""Many partitions under a low hard limit on open files."""

import subprocess

import pytest

from tests.support.supervisor import KAFKASUP, clean_environ


def limited(files):
    return ["sh", "-c", f'ulimit -n {files} && exec "$@"', "sh", *KAFKASUP]


def flags(scene):
    where = "-b", scene.kafka.broker.address, "-g", scene.group, "-t", scene.topics[0]
    return [*where, "--run-dir", str(scene.folder / "run-a"), "--procs", "1", "--no-pin"]


@pytest.mark.long
def test_a_thousand_partitions_work_with_1024_open_files(scene):
    topic = scene.topic(1000)
    try:
        sent = scene.produce([{"key": f"key-{n}", "value": {}, "partition": n % 1000} for n in range(5000)])
        supervisor = scene.start_with(flags(scene), scene.folder / "run-a", command=limited(1024))
        scene.wait_finished(timeout_s=120)
        (worker,) = supervisor.workers()
        assert (len(scene.history.runs()), worker["restarts"], supervisor.status()["problems"]) == (len(sent), 0, [])
        assert len(list(scene.folder.glob("run-a/journals/*/*"))) >= 1000
        assert supervisor.stop() == 0
    finally:
        scene.kafka.delete_topic(topic)


def test_more_consumers_than_the_limit_allows_are_refused(scene):
    scene.topic(1)
    arguments = [*flags(scene), "--scheme", "1", "--threads", "32"]
    options = {"cwd": scene.folder, "env": clean_environ(RECORDER=str(scene.folder)), "text": True, "timeout": 60}
    checked = subprocess.run([*limited(200), "check", *arguments], capture_output=True, **options)
    assert (checked.returncode, "the hard limit is 200" in checked.stdout) == (78, True), checked.stdout
    supervisor = scene.start_with(arguments, scene.folder / "run-a", command=limited(200))
    assert supervisor.wait() == 78
    assert supervisor.says("the hard limit is 200")
