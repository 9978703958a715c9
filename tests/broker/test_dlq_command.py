import ast
import json

import pytest

from tests.support.kafka import unique
from tests.support.supervisor import kafkasup


@pytest.fixture
def letters(scene):
    """Three dead letters of the scene's group, and the same three of another group."""
    scene.topic(2)
    records = [
        {"key": "alice", "value": {"poison": "raise"}, "headers": [("trace", b"1")], "partition": 1},
        {"key": b"\x1b[2J\xff", "value": {"poison": "invalid"}, "partition": 1},
        {"key": "carol", "value": {"poison": "sys.exit"}, "partition": 0},
    ]
    sent = scene.produce(records)
    scene.produce([{"key": f"good-{n}"} for n in range(10)])
    for _ in range(2):
        scene.begin_again()
        supervisor = scene.start("--retry-backoff", 0.01)
        scene.assert_promises(poison=sent)
        assert supervisor.stop() == 0
    return ["{}:{}:{}".format(*record) for record in sent]


def dlq(scene, *arguments, code=0):
    flags = "-b", scene.kafka.broker.address, "-g", scene.group, "-t", scene.topics[0]
    done = kafkasup("dlq", *arguments, *flags, cwd=scene.folder, env={"RECORDER": str(scene.folder)})
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + (done.stderr if code else "")


def states(scene, *filters):
    return {row["id"]: row["state"] for row in json.loads(dlq(scene, "list", "--json", *filters))}


def test_list_and_show(scene, letters):
    scene.kafka.produce(f"{scene.topics[0]}-dlt", [{"value": b"not a letter", "headers": {"a": b""}}])
    assert states(scene) == dict.fromkeys(letters, "new")
    assert list(states(scene, "--key", "carol")) == letters[2:]
    assert list(states(scene, "--error", "valueerror")) == letters[:1]
    assert list(states(scene, "--error", "not worth", "--since", "-1h")) == letters[1:2]
    assert states(scene, "--until", "-1h") == states(scene, "--since", "2999-01-01T00:00Z") == {}
    table = dlq(scene, "list")
    assert all(text in table for text in (r"\x1b[2J\xff", "ValueError: a bad record", ": 3. 1 records with no"))
    assert "poison" not in table
    shown = dlq(scene, "show", letters[0])
    assert all(text in shown for text in ('{"poison": "raise"}', "trace=1", "Traceback", "alice"))
    assert "carol" not in shown
    assert "No dead letter nothing:0:1" in dlq(scene, "show", "nothing:0:1", code=1)
    assert "--since must be a time" in dlq(scene, "list", "--since", "yesterday", code=78)


def test_replay_runs_this_groups_letters_once_and_publishes_nothing(scene, letters):
    topic = scene.topics[0]
    ends, committed, before = scene.kafka.ends(topic), scene.committed(), len(scene.history.runs())
    assert "Would replay 3;" in dlq(scene, "replay", "--dry-run")
    assert len(scene.history.runs()) == before
    assert "Replayed 0; 1 failed" in dlq(scene, "replay", "--key", "carol", code=1)

    scene.open_gate("cured")
    scene.write_app("""
        import recording_app
        @app.on_thread_start
        def connect():
            recording_app.obey = lambda r: (FOLDER / f"seen-{r.partition}-{r.offset}").write_text(
                ascii((r.topic, r.key, r.value, r.headers, r.timestamp)))
    """)
    assert "Replayed 1; 0 failed" in dlq(scene, "replay", "--error", "ValueError")
    original = next(each for each in scene.kafka.read(topic) if each.key() == b"alice")
    expected = topic, b"alice", original.value(), [("trace", b"1")], original.timestamp()[1]
    assert ast.literal_eval((scene.folder / "seen-1-0").read_text()) == expected
    assert states(scene) == dict(zip(letters, ["replayed", "new", "failed"], strict=True))
    # From another host, as it were: the marks are on the broker.
    assert "Replayed 2; 0 failed; 1 were replayed before" in dlq(scene, "replay", "--run-dir", "elsewhere")
    assert "Replayed 0; 0 failed; 3 were replayed before" in dlq(scene, "replay")
    assert [run.outcome for run in scene.history.runs()[before:]] == ["fail", "end", "end", "end"]
    assert (scene.kafka.ends(topic), scene.committed()) == (ends, committed)


@pytest.mark.long
def test_a_replay_that_dies_in_a_record_goes_on_past_it(scene, letters):
    scene.write_app("import recording_app\nrecording_app.obey = lambda r: r.key == b'alice' and os._exit(9)")
    dlq(scene, "replay", code=9)
    assert f"Left out {letters[0]}" in dlq(scene, "replay")
    assert states(scene) == dict(zip(letters, ["interrupted", "replayed", "replayed"], strict=True))
    scene.write_app("")
    scene.open_gate("cured")
    assert "Replayed 1;" in dlq(scene, "replay", "--id", letters[0])


def test_a_wrong_topic_does_not_look_like_no_dead_letters(scene):
    scene.topic(1)
    assert f"Dead letters of group {scene.group}: 0." in dlq(scene, "list")
    scene.topics[0] = unique("missing")
    assert "does not exist" in dlq(scene, "list", code=1)
