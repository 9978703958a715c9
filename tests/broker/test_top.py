import os
import pty
import re
import select
import shlex
import subprocess
import termios

import pytest

from tests.support.scene import KEEP_TRYING
from tests.support.supervisor import KAFKASUP, clean_environ
from tests.support.waiting import wait_until


def test_top_names_the_held_record_and_the_hot_key_and_its_command_mends_it(scene):
    topic = scene.topic(1)
    stuck, *_ = scene.produce([{"key": "\x1b[2Jacme", "value": {"poison": "raise"}}])
    scene.produce([{"key": "\x1b[2Jacme", "value": {}}] * 300)
    supervisor = scene.start(*KEEP_TRYING)
    supervisor.wait_running()
    keyboard, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    modes, shown = termios.tcgetattr(terminal), bytearray()
    top = subprocess.Popen(
        [*KAFKASUP, "top", "--interval", "0.3", "--run-dir", "run-a"],
        cwd=scene.folder,
        env=clean_environ(TERM="xterm"),
        **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
    )

    def shows(*texts):
        while select.select([keyboard], [], [], 0)[0]:
            shown.extend(os.read(keyboard, 65536))
        return all(text.encode() in shown for text in texts)

    try:
        with scene.traffic():
            wait_until(lambda: shows("HELD", "kafkasup skip", "ValueError", "never"), shown.decode)
        os.write(keyboard, b"q")
        wait_until(lambda: shows("\x1b[?1049l") and top.poll() == 0, shown.decode)
        assert termios.tcgetattr(terminal) == modes
        assert shows("[2Jacme") and not shows("\x1b[2Jacme")
    finally:
        top.kill()
        os.close(keyboard)
        os.close(terminal)

    end = scene.kafka.ends(topic)[topic, 0]
    assert re.search(rf"{topic}\[0\] +slot 0 +0 +{end} .* @0 \d+s try \d+", scene.succeed("top", "--once"))
    (command,) = re.findall(r"kafkasup (skip \S+) --run-dir run-a", shown.rpartition(b"\x1b[?1049l")[2].decode())
    scene.succeed(*shlex.split(command), "--yes")
    scene.assert_promises(poison=[stuck])


@pytest.mark.long
def test_top_points_at_the_partition_and_the_key_that_get_most_records(scene):
    scene.topic(3)
    (topic, hot, _), *_ = scene.produce([{"key": "acme", "value": {"sleep": 0.03}}] * 20_000)
    scene.start().wait_running()

    def named():
        text = scene.succeed("top", "--once", "--interval", 0.5)
        return f"{topic}[{hot}] lags by" in text and re.search(rf"{topic}\[{hot}\] is (9\d|100)% acme", text)

    with scene.traffic():  # Other keys, which must not hide the one that waits.
        scene.wait_finished(scene.produced[:100])
        wait_until(named, lambda: scene.succeed("top", "--once"))
