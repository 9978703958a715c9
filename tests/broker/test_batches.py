import pytest

from tests.support.scene import keyed


def batching(size, wait=0.1, **options):
    return f"app = App()\napp.handler(batch_size={size}, batch_wait={wait}, **{options})(handle_batch)"


@pytest.mark.long_unless(scheme=2)
def test_batches_fill_up_and_a_part_batch_goes_after_its_wait(scene, scheme):
    scene.topic(1)
    scene.write_app(batching(100, wait=1))
    scene.produce(keyed(250, 7))
    scene.start("--scheme", scheme)
    scene.assert_promises("partition")
    assert [offsets for _, _, offsets in scene.said()] == [list(range(n, min(n + 100, 250))) for n in (0, 100, 200)]
    runs = scene.history.runs()
    assert runs[200].start - runs[0].start > 0.5


@pytest.mark.long_unless(scheme=1)
def test_records_that_raise_or_cannot_be_decoded_are_set_aside_alone(scene, scheme):
    scene.topic(1)
    scene.write_app(batching(64, decode="json"))
    records = keyed(200, 7)
    records[37]["value"], records[38]["value"], records[199]["value"] = {"poison": "raise"}, "{", {"poison": "raise"}
    sent = scene.produce(records)
    scene.start("--scheme", scheme)
    scene.assert_promises("partition", poison=[sent[37], sent[38], sent[199]])
    attempts = [dict(letter.headers())["kafkasup_dlt-attempts"] for letter in scene.dead_letters().values()]
    assert attempts == [b"3", b"1", b"3"]
    scene.open_gate("cured")
    assert "Replayed 2; 1 failed" in scene.command("dlq", "replay").stdout


@pytest.mark.long
@pytest.mark.parametrize(("poison", "scheme"), [("segfault", 1), ("segfault", 2), ("hang", 2)])
def test_a_record_that_costs_the_process_is_found_in_its_batch(scene, scheme, poison):
    scene.topic(1)
    scene.write_app(batching(64))
    records = keyed(150, 7)
    records[101]["value"] = {"poison": poison}
    sent = scene.produce(records)
    supervisor = scene.start("--scheme", scheme, "--attempts", 1, "--handler-timeout", 2)
    scene.assert_promises("partition", poison=[sent[101]])
    assert supervisor.workers()[0]["restarts"] == 3


@pytest.mark.long_unless(scheme=2)
def test_a_commit_waits_for_the_running_batch_and_a_hand_over_repeats_nothing(scene, scheme):
    topic = scene.topic(1)
    scene.write_app(batching(10))
    scene.produce(keyed(15, 3) + keyed(1, 1, wait="go") + keyed(34, 3))
    first = scene.start("--scheme", scheme, "--commit-interval", 0.05)
    first.wait_for((scene.folder / "waits-for-go").exists, "the second batch runs")
    first.process.terminate()
    first.wait_draining()
    assert scene.committed()[topic, 0] <= 10
    scene.open_gate("go")
    assert first.wait() == 0
    assert scene.committed() == {(topic, 0): 20}
    scene.start("--scheme", scheme, host="b")
    scene.assert_promises("partition")
