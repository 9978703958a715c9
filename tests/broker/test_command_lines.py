"""Commands take the same flags and spellings, and never act on another group than the one that is meant."""

import json

import pytest

from tests.support.scene import keyed
from tests.support.supervisor import kafkasup


def test_settings_that_disagree_with_the_run_directory_are_refused(scene):
    topic, address = scene.topic(1), scene.kafka.broker.address
    bad, *_ = scene.produce([{"key": "bad", "value": {"poison": "raise"}}, *keyed(5, 5)])
    supervisor = scene.start()
    scene.assert_promises(poison=[bad])
    scene.open_gate("cured")
    file = scene.folder / "kafkasup.toml"

    def refused(*arguments, **options):
        done = scene.command(*arguments, **options)
        assert done.returncode == 78, done.stdout + done.stderr
        return done.stderr

    file.write_text(f'group = "other"\nbrokers = "{address}"\ntopics = ["{topic}"]')
    for command in ("dlq replay", "dlq list", "lag", "seek --to 0 --yes", "stop --config kafkasup.toml"):
        assert f"has group {scene.group}, but kafkasup.toml says other" in refused(*command.split())
    assert "the command line says other" in refused("pause", "-g", "other")
    assert scene.group in scene.succeed("status")
    assert "Would replay 1;" in scene.succeed("dlq", "replay", "--dry-run", "-g", scene.group)
    for line in ('brokers = "127.0.0.1:1"', 'app = "shop:app"', 'dead_letter_topic = "dead"', 'topics = ["other"]'):
        file.write_text(f'group = "{scene.group}"\n{line}')
        assert f"has {line.split()[0]} " in refused("dlq", "replay")
    # What the file leaves out comes from the supervisor, and not from the defaults.
    file.write_text(f'group = "{scene.group}"')
    assert "Would replay 1;" in scene.succeed("dlq", "replay", "--dry-run")

    assert supervisor.stop() == 0
    file.write_text(f'group = "other"\nbrokers = "{address}"\ntopics = ["{topic}"]')
    assert f"has group {scene.group}" in refused("dlq", "replay")
    assert "group other: 0." in scene.succeed("dlq", "list", "-g", "other")
    assert "group other: 0." in kafkasup("dlq", "list", cwd=scene.folder, env={"RECORDER": str(scene.folder)}).stdout


@pytest.mark.long
def test_commands_take_both_spellings_and_one_set_of_flags(scene):
    topic, other = scene.topic(3), scene.topic(3)
    (bad,) = scene.produce([{"key": "bad", "value": {"poison": "raise"}, "partition": 1}])
    scene.produce(keyed(5, 5))
    scene.start("--app", "app:app")
    scene.assert_promises(poison=[bad])
    flags = "--app", "app:app", "-b", scene.kafka.broker.address, "-g", scene.group, "-X", "client.id=operator"
    for command in ("status", "lag", "stacks", "top --once --interval 0.5"):
        scene.succeed(*command.split(), *flags)
    for spelled in (f"{topic}:1:0", f"{topic}[1]@0"):
        (row,) = json.loads(scene.succeed("dlq", "list", "--json", "--id", spelled, *flags))
        assert row["id"] == f"{topic}:1:0"
    assert "Traceback" in scene.succeed("dlq", "show", f"{topic}[1]@0", *flags)
    assert "Would replay 1;" in scene.succeed("dlq", "replay", "--dry-run", "--id", f"{topic}[1]@0", *flags)
    paused = scene.succeed("pause", f"{topic}[0-1]", f"{other}:2", *flags)
    assert f"{topic}[0-1]" in paused and f"{other}[2]" in paused
    paused = scene.succeed("resume", "-p", f"{topic}:0", "-t", other, *flags)
    assert f"Paused for the whole group: {topic}[1]." in paused
    assert "Stopped." in scene.succeed("stop", *flags)
