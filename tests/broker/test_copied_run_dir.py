"""A run directory that has travelled with the app's folder, or in an image."""

import os
import shutil
import socket

import pytest

from kafkasup.shared.clock import Clock
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.supervisor import copies
from kafkasup.supervisor.upkeep import Upkeep
from tests.support.scene import keyed


def test_a_copy_joins_beside_the_host_that_it_came_from(scene):
    scene.topic(2)
    first = scene.start()
    first.wait_running()
    shutil.copytree(first.run_dir, scene.folder / "run-b", ignore=shutil.ignore_patterns("*.sock", "*.partial"))
    second = scene.start(host="b")
    second.wait_for(lambda: len(first.partitions()) == len(second.partitions()) == 1, "each has a partition", 20)
    scene.produce(keyed(20, 5))
    scene.assert_promises()
    assert len({each.group_instance_id for each in scene.kafka.members(scene.group)}) == 2
    assert first.never_says("Was the run directory copied")


def prefix_at_a_start(path):
    Upkeep(run_dir := RunDir(path), "g", Clock()).release()
    return run_dir.member_prefix()


@pytest.mark.parametrize(
    ("host", "boot", "is_kept"),
    [("a", 1, True), ("b", 1, True), ("a", 2, True), ("b", 2, False)],
    ids=["restart", "new container", "reboot", "disk image"],
)
def test_the_same_disk_keeps_its_ids_unless_it_is_on_another_host(tmp_path, monkeypatch, host, boot, is_kept):
    def be_on(host, boot):
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        monkeypatch.setattr(copies, "boot_id", lambda: boot)

    be_on("a", 1)
    first = prefix_at_a_start(tmp_path)
    for name in ("members/0.id.json", "orders/t-0"):
        (tmp_path / name).touch()
    be_on(host, boot)
    second = prefix_at_a_start(tmp_path)
    assert [first == second, *(bool(os.listdir(tmp_path / each)) for each in ("members", "orders"))] == [is_kept] * 3
    assert prefix_at_a_start(tmp_path) == second
