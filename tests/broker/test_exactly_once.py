"""What only transactions promise. test_send.py runs most of its tests with them too."""

import os
import signal

import pytest

from tests.support.pipeline import Pipeline
from tests.support.scene import keyed
from tests.support.waiting import wait_until

SHORT_SESSION = "-Xsession.timeout.ms=6000"
NO_TIMEOUT = "[producer]\ntransaction.timeout.ms = 600000\n"

HELD_OPEN = """
    from sending_app import *
    from kafkasup.worker.kafka import transactor
    import recording_app

    insist = transactor.Transactor._insist

    def stop_before_the_commit(self, call, *rest):
        gate = recording_app.FOLDER / "stop in a transaction"
        if call.__name__ == "commit_transaction" and gate.exists() and self.has_outputs:
            gate.unlink()
            recording_app.say("open")
            signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)
        insist(self, call, *rest)

    def note_outputs(self, outputs, *rest, write=transactor.Transactor._write):
        self.has_outputs = bool(outputs)
        return write(self, outputs, *rest)

    transactor.Transactor._insist, transactor.Transactor._write = stop_before_the_commit, note_outputs
"""
"""A transaction is open for milliseconds. This app freezes its process at the worst of them: just before the commit."""


def freeze_in_a_transaction(pipeline, *flags):
    scene = pipeline.scene
    scene.write_app(HELD_OPEN)
    supervisor = pipeline.start(*flags, app="app:app")
    pipeline.wait_for_outputs(scene.produce(keyed(20, 20)))
    pid = supervisor.pids()[0]
    scene.open_gate("stop in a transaction")
    scene.produce(keyed(100, 20))
    wait_until(scene.said, "it freezes")
    assert len(pipeline.outputs("read_uncommitted")) > len(pipeline.outputs())
    return supervisor, pid


def test_the_successor_of_a_killed_worker_aborts_its_transaction(scene):
    pipeline = Pipeline(scene, is_exact=True)
    (scene.folder / "kafkasup.toml").write_text(NO_TIMEOUT)
    _, pid = freeze_in_a_transaction(pipeline)
    os.kill(pid, signal.SIGKILL)
    pipeline.assert_promises()


def test_a_frozen_worker_that_wakes_after_its_partitions_have_moved_publishes_nothing(scene):
    pipeline = Pipeline(scene, is_exact=True)
    supervisor, pid = freeze_in_a_transaction(pipeline, SHORT_SESSION)
    supervisor.process.send_signal(signal.SIGSTOP)  # Or it would replace the worker.
    try:
        pipeline.start(SHORT_SESSION, host="b")
        pipeline.assert_promises()
    finally:
        os.kill(pid, signal.SIGCONT)
        supervisor.process.send_signal(signal.SIGCONT)
    supervisor.wait_for(lambda: 0 < len(supervisor.partitions()) < 4, "the first host has partitions again")
    scene.produce(keyed(100, 20))
    pipeline.assert_promises()


@pytest.mark.long_unless(then="off")
@pytest.mark.parametrize("then", ["off", "fewer consumers"])
def test_an_id_that_is_no_longer_used_is_fenced_before_its_partitions_move(scene, then):
    pipeline = Pipeline(scene, is_exact=True)
    (scene.folder / "kafkasup.toml").write_text(NO_TIMEOUT)
    supervisor, _ = freeze_in_a_transaction(pipeline, "--scheme", 1, "--threads", 2)
    supervisor.kill()
    pipeline.is_exact = then != "off"
    pipeline.start()
    pipeline.is_exact = True
    pipeline.assert_promises()


@pytest.mark.long
def test_it_can_be_switched_on_and_off_between_runs(scene):
    pipeline = Pipeline(scene, is_exact=False)
    with scene.traffic():
        for pipeline.is_exact in (False, True, False, True):
            before, supervisor = len(scene.history.runs()), pipeline.start()
            wait_until(lambda n=before: len(scene.history.runs()) > n + 100, "records flow")
            assert supervisor.stop() == 0
    pipeline.start()
    pipeline.assert_promises()


def test_a_record_that_kills_its_process_gets_one_letter_and_its_neighbours_one_output(scene):
    pipeline = Pipeline(scene, is_exact=True)
    scene.produce(keyed(100, 10))
    poison = scene.produce(keyed(1, 1, poison="segfault"))
    scene.produce(keyed(100, 10))
    pipeline.start("--attempts", 2)
    pipeline.assert_promises(poison)


def test_no_thread_waits_for_a_commit(scene):
    pipeline = Pipeline(scene, is_exact=True, partitions=1)
    scene.produce(keyed(200, 1))
    supervisor = pipeline.start("--commit-interval", 600)
    scene.wait_finished()
    assert pipeline.outputs("read_uncommitted") == []
    assert supervisor.stop() == 0
    pipeline.assert_promises()


@pytest.mark.long_unless(flag="-Xgroup.protocol=consumer")
@pytest.mark.parametrize("flag", ["-Xgroup.protocol=consumer", "--commit-mode=record", "--commit-every=5"])
def test_it_works_with_other_ways_to_join_and_commit(scene, flag):
    pipeline = Pipeline(scene, is_exact=True)
    scene.produce(keyed(40, 10))
    supervisor = pipeline.start(flag, "--commit-interval", 600 if flag.startswith("--") else 0.1)
    may_be_left = 4 if "every" in flag else 0  # Too few for another commit.
    wait_until(lambda: sum(scene.committed().values()) >= 40 - may_be_left, "it commits with no interval or stop")
    assert supervisor.stop() == 0
    pipeline.assert_promises()


def test_a_login_that_may_not_run_transactions_is_named_by_check_and_by_start(scene):
    pipeline = Pipeline(scene, is_exact=True)
    flags = ["sending_app:app", "--exactly-once", "-g", scene.group, "-t", pipeline.source, *scene.kafka.login_flags()]
    refused = scene.command("check", *flags)
    assert refused.returncode == 1
    assert "may not use the transactional id" in refused.stdout
    supervisor = pipeline.start(*scene.kafka.login_flags())
    assert supervisor.wait() == 78
    assert supervisor.says("may not use the transactional id")
    scene.kafka.allow_transactions(scene.group)
    assert "can run transactions" in scene.succeed("check", *flags)


def set_quota(scene, bytes_per_s):
    """For clients whose id is the group's name."""
    broker, rate = scene.kafka.broker, f"producer_byte_rate={bytes_per_s}"
    quota = "--add-config", rate, "--entity-type", "clients", "--entity-name", scene.group
    broker.tool("kafka.admin.ConfigCommand", "--bootstrap-server", broker.address, "--alter", *quota)


@pytest.mark.long
def test_behind_a_quota_transactions_shrink_until_they_fit_their_timeout(scene):
    pipeline = Pipeline(scene, is_exact=True)
    set_quota(scene, 150_000)
    (scene.folder / "kafkasup.toml").write_text("[producer]\nbatch.size = 50000\n")
    scene.produce(keyed(250, 10, pad=10_000))
    pipeline.start(f"-Xclient.id={scene.group}")
    wait_until(lambda: sum(scene.committed().values()) == 250, "all is committed", 120)
    pipeline.assert_promises()


@pytest.mark.long
def test_behind_a_quota_one_batch_that_cannot_shrink_gets_more_time(scene):
    pipeline = Pipeline(scene, is_exact=True, partitions=1)
    set_quota(scene, 1_000_000)
    scene.write_app("""
        from sending_app import *
        app = App()
        app.handler(batch_size=3000, batch_wait=5)(handle_batch)
    """)
    scene.produce(keyed(3000, 10, pad=10_000))
    supervisor = pipeline.start(f"-Xclient.id={scene.group}", app="app:app")
    wait_until(lambda: sum(scene.committed().values()) == 3000, "all is committed", 150)
    scene.produce(keyed(10, 10))
    pipeline.assert_promises()
    assert (len(scene.history.runs()), supervisor.workers()[0]["restarts"]) == (3010, 0)


def test_a_call_that_sends_more_than_a_transaction_can_hold_fails_at_once(scene):
    pipeline = Pipeline(scene, is_exact=True, partitions=1)
    scene.write_app("""
        import sending_app
        app = App()

        @app.handler()
        def flood(record, context):
            value = bytes(500_000)
            for _ in range(2000 * (record.key == b"flood")):
                context.send(os.environ["OUT"], value)
            sending_app.handle(record, context)
    """)
    flood = scene.produce([{"key": "flood", "value": {}}])
    scene.produce(keyed(10, 10))
    pipeline.start(app="app:app")
    pipeline.assert_promises(flood)
    headers = dict(scene.dead_letters()[flood[0]].headers())
    assert b"one call may send 256 MB" in headers["kafka_dlt-exception-message"]
    assert headers["kafkasup_dlt-attempts"] == b"1"
