"""The released code is killed, and the present code carries on from all that it left."""

import itertools
import json

import pytest

from tests.support.scene import keyed
from tests.support.waiting import wait_until
from tests.upgrade.releases import FIRST, PRESENT, SECOND, Releases

WAIT_FOR_GOOD = "--retry-backoff", 600, "--retry-backoff-max", 600


def on(partition, records):
    return [record | {"partition": partition} for record in records]


def status(releases, release):
    return json.loads(releases.command(release, "status", "--json"))


@pytest.mark.parametrize("next_host", ["a", "b"], ids=["from its journals", "from its commits, on another host"])
def test_held_records_suspects_and_finished_work_carry_over(scene, released, next_host):
    topic, releases = scene.topic(4), Releases(scene)
    flags = ["--attempts", 2, "-Xsession.timeout.ms=6000"] if next_host == "b" else ["--attempts", 2]
    # A claim always commits. With no commit after that, only the journal knows what finished.
    interval = 600 if next_host == "a" else 0.2
    old = releases.start(released, *flags, *WAIT_FOR_GOOD, "--commit-interval", interval)

    # Its first death makes it a suspect, and its second is charged. Then it waits for its last attempt.
    killer, behind_killer = scene.produce(on(0, keyed(1, 1, poison="segfault") + keyed(1, 1)))
    old.wait_for(lambda: len(scene.runs_of(killer)) == 2, "the killer has struck twice")
    held, behind_held = scene.produce(on(1, keyed(1, 1, fail_until="mended") + keyed(1, 1)))
    running, behind_running = scene.produce(on(2, keyed(1, 1, wait="go") + keyed(1, 1)))
    ahead = scene.produce([{"key": f"other-{n}", "partition": n % 4} for n in range(80)])
    scene.wait_finished(ahead)
    scene.wait_started(running)
    old.wait_for(lambda: [run.outcome for run in scene.runs_of(held)] == ["fail"], "one record is held")
    old.wait_for(lambda: status(releases, released)["workers"][0]["processed"] == len(ahead), "all is noted")
    if next_host == "a":
        assert scene.committed()[topic, 3] == 0
    else:
        (last,) = scene.produce(on(3, keyed(1, 1)))
        wait_until(lambda: scene.committed().get((topic, 3), 0) > last[2], "a commit lists all that finished")
    old.kill()

    scene.open_gate("mended")
    scene.open_gate("go")
    releases.start(PRESENT, *flags, "--retry-backoff-max", 0.2, host=next_host)
    scene.assert_promises(poison=[killer], run_again=1)
    assert {tuple(releases.that_ran(record)) for record in ahead} == {(released,)}
    assert releases.that_ran(running) == releases.that_ran(held) == [released, PRESENT]
    assert [releases.that_ran(each) for each in (behind_killer, behind_held, behind_running)] == [[PRESENT]] * 3
    assert releases.that_ran(killer) == [released, released, PRESENT], "its charge was forgotten"
    assert [run.attempt for run in scene.runs_of(killer)] == [1, 1, 2]
    # The first release stored no failed attempts.
    assert [run.attempt for run in scene.runs_of(held)] == [1, 1 if released == FIRST else 2]


@pytest.mark.long_unless(scheme=2)
def test_a_kill_in_full_flow_runs_again_only_what_was_running(scene, released, scheme):
    scene.topic(4)
    releases, flags = Releases(scene), ("--scheme", scheme, "--threads", 2)
    old = releases.start(released, *flags, "--commit-interval", 600)
    with scene.traffic():
        old.wait_for(lambda: len({(run.pid, run.thread) for run in scene.history.runs()}) == 2, "both threads work")
        old.wait_for(lambda: len(scene.history.finished()) > 200, "work flows")
        old.kill()
    scene.produce(keyed(20, 20))
    releases.start(PRESENT, *flags)
    scene.assert_promises(run_again=2)
    in_turn = itertools.groupby(releases.of_worker(pid) for pid in dict.fromkeys(r.pid for r in scene.history.runs()))
    assert [release for release, _ in in_turn] == [released, PRESENT]


@pytest.mark.long
def test_a_member_with_a_transactional_id_is_taken_over_and_each_output_is_written_once(scene):
    scene.topic(2)
    receipts = scene.kafka.create_topic(1)
    scene.write_app(f"""
        app = App()

        @app.handler()
        def send_receipt(record, context):
            handle(record)
            context.send({receipts!r}, f"{{record.partition}}:{{record.offset}}")
    """)
    releases = Releases(scene)
    old = releases.start(SECOND, "--exactly-once")
    with scene.traffic():
        old.wait_for(lambda: sum(scene.committed().values()) > 100, "work is committed")
        (member,) = scene.kafka.members(scene.group)
        old.kill()
    releases.start(PRESENT, "--exactly-once")
    scene.wait_finished(scene.produce(keyed(20, 20)))
    scene.wait_no_lag()
    assert [each.group_instance_id for each in scene.kafka.members(scene.group)] == [member.group_instance_id]
    sent = [each.value().decode() for each in scene.kafka.read(receipts)]
    assert sorted(sent) == sorted(f"{partition}:{offset}" for _, partition, offset in scene.produced)


def test_a_pause_holds_until_it_is_resumed(scene, released):
    topic, releases = scene.topic(2), Releases(scene)
    old = releases.start(released)
    scene.wait_finished(scene.produce(on(0, keyed(5, 5)) + on(1, keyed(5, 5))))
    scene.wait_no_lag()
    releases.command(released, "pause", topic, "-p", 1)
    old.kill()
    paused = scene.produce(on(1, keyed(5, 5)))
    flowing = scene.produce(on(0, keyed(5, 5)))
    releases.start(PRESENT)
    wait_until(lambda: scene.committed()[topic, 0] == 10, "the other partition flows")
    assert [run for record in paused for run in scene.runs_of(record)] == []
    releases.command(PRESENT, "resume")
    scene.assert_promises()
    assert {tuple(releases.that_ran(record)) for record in paused + flowing} == {(PRESENT,)}


def test_dead_letters_and_replay_marks_mean_the_same_to_both(scene, released):
    topic = scene.topic(1)
    scene.write_app("if 'DIE' in os.environ: POISONS['invalid'] = lambda: os._exit(9)")
    releases, where = Releases(scene), ("-b", scene.kafka.broker.address, "-g", scene.group, "-t", topic)

    def give_up(release, count):
        records = scene.produce(keyed(count, count, poison="invalid"))
        scene.produce([{"key": f"good-{n}"} for n in range(10)])
        supervisor = releases.start(release)
        scene.wait_no_lag()
        supervisor.kill()
        return ["{}:{}:{}".format(*record) for record in records]

    def dlq(release, *arguments, **options):
        return releases.command(release, "dlq", *arguments, *where, **options)

    def listed(release):
        return {row["id"]: row for row in json.loads(dlq(release, "list", "--json"))}

    def assert_states(expected):
        old, new = listed(released), listed(PRESENT)
        assert {letter: row["state"] for letter, row in new.items()} == expected
        assert {letter: {field: row[field] for field in old[letter]} for letter, row in new.items()} == old

    failed, interrupted, replayed, untouched = give_up(released, 4)
    dlq(released, "replay", "--id", failed, code=1)
    dlq(released, "replay", "--id", interrupted, code=9, DIE="1")
    (later,) = give_up(PRESENT, 1)
    scene.open_gate("cured")
    dlq(released, "replay", "--id", replayed)
    states = {failed: "failed", interrupted: "interrupted", replayed: "replayed", untouched: "new", later: "new"}
    assert_states(states)

    seen = len(scene.history.runs())
    dlq(PRESENT, "replay")
    again = ["{}:{}:{}".format(*run.record) for run in scene.history.runs()[seen:]]
    assert sorted(again) == sorted([failed, untouched, later])
    assert_states(states | dict.fromkeys(again, "replayed"))
    assert releases.that_ran((topic, 0, 3)) == [released, PRESENT]
