"""Signals, logging, standard streams, forks and patches belong to the app too. None of that may disable the worker."""

import os
import signal

import pytest

from tests.support.scene import keyed
from tests.support.supervisor import JSON, kafkasup
from tests.support.waiting import wait_until


@pytest.mark.long_unless(scheme=1)
def test_a_handler_and_a_hook_may_start_processes(scene, scheme):
    scene.topic(1)
    scene.write_app("""
        import multiprocessing, subprocess, recording_app
        from concurrent.futures import ProcessPoolExecutor

        @app.on_process_start
        def use_processes():
            with multiprocessing.Pool(2) as pool:
                assert pool.map(abs, range(4)) == [0, 1, 2, 3]
            with ProcessPoolExecutor(1) as pool:
                assert pool.submit(abs, -1).result() == 1
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
                if not (child := os.fork()):
                    time.sleep(600)
                os.kill(child, number)
                assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -number
            with subprocess.Popen(["sleep", "600"]) as sleeper:
                sleeper.terminate()

        recording_app.obey = lambda record: use_processes()
    """)
    scene.produce(keyed(5, 1))
    supervisor = scene.start("--scheme", scheme, "--threads", 1)
    scene.assert_promises()
    assert [(each["restarts"], each["failed_attempts"]) for each in supervisor.workers()] == [(0, 0)]


@pytest.mark.long_unless(scheme=2)
def test_a_forked_child_that_calls_sys_exit_does_no_work_of_the_workers(scene, scheme):
    scene.topic(1)
    scene.write_app("""
        app = App()

        @app.on_thread_start
        def fork():
            if not (child := os.fork()):
                sys.exit(3)
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

        app.on_process_start(lambda: say(fork()))
        app.on_thread_stop(lambda: say("stopped"))

        @app.handler()
        def fork_and_handle(record):
            fork()
            handle(record)
    """)
    scene.produce(keyed(20, 2))
    supervisor = scene.start("--scheme", scheme, "--threads", 1)
    scene.assert_promises()
    assert {run.pid for run in scene.history.runs()} == set(supervisor.pids())
    assert supervisor.workers()[0]["failed_attempts"] == 0
    assert scene.said() == [[3]]


@pytest.mark.long
def test_signals_that_the_app_takes_or_blocks_still_steer_the_worker(scene):
    scene.topic(1)
    scene.write_app("""
        import socket
        STEERING = signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2
        pair = socket.socketpair()
        pair[0].setblocking(False)

        @app.on_process_start
        def take_signals():
            for number in (*STEERING, signal.SIGCHLD):
                signal.signal(number, lambda *_: sys.exit(9))
            signal.set_wakeup_fd(pair[0].fileno())
            signal.pthread_sigmask(signal.SIG_BLOCK, STEERING)
            os.chdir("/")

        take_signals()
        app.on_process_stop(lambda: say("stopped"))
    """)
    supervisor = scene.start("--handler-timeout", 1, "--attempts", 1)
    (hung,) = scene.produce(keyed(1, 1, poison="hang"))
    supervisor.wait_for_log("recording_app.py")  # In the stacks.
    scene.produce(keyed(5, 5))
    scene.assert_promises(poison=[hung])
    assert scene.succeed("reload").endswith("Reloaded.\n")
    scene.produce(keyed(5, 5))
    scene.assert_promises(poison=[hung])
    assert supervisor.stop() == 0
    assert scene.said() == [["stopped"]] * 2
    assert supervisor.says("The app's handler for SIGTERM will not be called")


@pytest.mark.long
@pytest.mark.parametrize("place", ["import", "hook"])
def test_gevent_is_refused_by_name(scene, place):
    topic = scene.topic(1)
    patch = "from gevent import monkey\n"
    scene.write_app(
        patch + ("monkey.patch_all()" if place == "import" else "app.on_process_start(lambda: monkey.patch_all())")
    )
    supervisor = scene.start()
    assert supervisor.wait() == 78
    assert supervisor.says("has let gevent replace Python's threads")
    if place == "import":
        arguments = "check", "-b", scene.kafka.broker.address, "-g", scene.group, "-t", topic
        done = kafkasup(*arguments, cwd=scene.folder, env={"RECORDER": str(scene.folder)})
        assert (done.returncode, "gevent" in done.stdout) == (78, True)


SET_UPS = {
    "none": ("logging.info('at import')", ["by logging", "by loguru"], []),
    "only a level": ("logging.basicConfig(level='DEBUG')", ["in detail", "by logging", "by loguru"], []),
    "files": (
        "logging.basicConfig(filename='app.log'); logger.remove(0); logger.add('app.log')",
        [],
        ["by logging", "by loguru"],
    ),
    "django": (
        """
        import django, django.conf
        django.conf.settings.configure(LOGGING={
            "version": 1,
            "disable_existing_loggers": True,
            "handlers": {"file": {"class": "logging.FileHandler", "filename": "app.log"}},
            "root": {"handlers": ["file"], "level": "INFO"},
        })
        django.setup()
        """,
        ["by loguru"],
        ["by logging"],
    ),
    "silence": (
        """
        logging.disable(); logger.disable(""); logger.configure(handlers=[], patcher=lambda record: 1 / 0)
        sys.stdout.close(); sys.stderr = None; os.close(2)
        """,
        [],
        [],
    ),
}


@pytest.mark.parametrize("name", SET_UPS)
def test_the_apps_logging_works_as_it_is_set_up_and_ours_stays_as_it_is(scene, name):
    set_up, in_ours, in_its_file = SET_UPS[name]
    scene.topic(1)
    scene.write_app(f"""
        import logging
        from loguru import logger
        {set_up}

        @app.on_process_start
        def speak():
            logging.getLogger("shop").debug("in detail")
            logging.getLogger("shop").warning("by logging")
            logger.warning("by loguru")
    """)
    scene.produce(keyed(1, 1, fail=1))
    supervisor = scene.start(*JSON)
    scene.wait_finished()
    assert supervisor.stop() == 0
    said = ["in detail", "by logging", "by loguru"]
    assert len(supervisor.entries()) == len(supervisor.log().splitlines())
    assert [each["message"] for each in supervisor.entries() if each["message"] in said] == in_ours
    (failure,) = supervisor.events("attempt_failed", error="ValueError", naming="handle")
    assert "ValueError: told to fail" in failure["detail"]
    (own := scene.folder / "app.log").touch()
    assert [text for text in said if text in own.read_text()] == in_its_file


def test_a_loguru_sink_that_uses_logging_as_sentrys_does_cannot_deadlock_with_a_call_that_logs(scene):
    scene.topic(1)
    scene.write_app("""
        import logging, recording_app
        from loguru import logger
        in_sink, in_logging = threading.Event(), threading.Event()

        def sink(message):
            if "by loguru" in message:
                in_sink.set()
                in_logging.wait()
                logging.warning("from the sink")
        logger.add(sink)

        class Text:
            def __str__(self):
                in_logging.set()
                return "by logging"

        def obey(record):
            if record.offset == 0:
                logger.error("by loguru")
            else:
                in_sink.wait()
                logging.error(Text())
        recording_app.obey = obey
    """)
    scene.produce(keyed(2, 2))
    supervisor = scene.start()
    scene.wait_finished(timeout_s=20)
    supervisor.wait_for_log("from the sink")


@pytest.mark.long
def test_sentry_hears_what_the_app_logs_while_other_records_fail(scene):
    scene.topic(2)
    scene.write_app("""
        import logging, recording_app, sentry_sdk, sentry_sdk.transport
        from sentry_sdk.integrations.logging import LoggingIntegration

        class Noting(sentry_sdk.transport.Transport):
            def capture_envelope(self, envelope):
                if event := envelope.get_event():
                    say(event["logentry"]["message"])

        logs = LoggingIntegration(event_level=logging.ERROR)  # Sentry 3 makes no events of logs by default.
        sentry_sdk.init("http://key@127.0.0.1:1/1", transport=Noting, auto_session_tracking=False, integrations=[logs])
        obey_orders = recording_app.obey

        def obey(record):
            if record.offset % 2:
                logging.error("odd")
            obey_orders(record)
        recording_app.obey = obey
    """)
    sent = scene.produce([{"value": {"fail": 1 - n % 2}, "partition": 0} for n in range(200)])
    supervisor = scene.start("--threads", 8, *JSON)
    scene.assert_promises()
    assert supervisor.stop() == 0
    assert scene.said() == [["odd"]] * len(sent[1::2])
    assert supervisor.events("cut_off") == []


def test_what_a_handler_printed_for_a_committed_record_survives_a_kill(scene):
    scene.topic(1)
    scene.write_app("app = App()\napp.handler()(lambda record: print('printed', record.offset))")
    scene.produce(keyed(10, 1))
    supervisor = scene.start(env={"PYTHONUNBUFFERED": ""})
    scene.wait_no_lag()
    os.kill(supervisor.pids()[0], signal.SIGKILL)
    assert [n for n in range(10) if f"printed {n}\n" not in supervisor.log()] == []


def test_a_breakpoint_that_was_left_in_costs_no_record(scene):
    scene.topic(1)
    scene.write_app("app = App()\napp.handler()(lambda record: breakpoint() or say(record.offset))")
    scene.produce(keyed(3, 1))
    supervisor = scene.start()
    scene.wait_no_lag()
    assert scene.said() == [[0], [1], [2]]
    assert supervisor.says("Passing over the breakpoint() at ") == 1


@pytest.mark.long
def test_an_async_call_that_outlasts_a_drain_is_cancelled_and_costs_no_process(scene):
    scene.topic(2)
    scene.write_app("app = App()\napp.handler()(handle_async)\napp.on_process_stop(lambda: say('stopped'))")
    scene.produce([{"partition": n, "value": {"until": "go"}} for n in range(2)])
    flags = "--drain-timeout", 0.5, "--attempts", 1
    first = scene.start(*flags, *JSON)
    wait_until(lambda: len(scene.history.runs()) == 2, "both are in their handler")
    pids, second = first.pids(), scene.start(*flags, host="b")
    wait_until(lambda: len(scene.history.runs()) == 3, "one has moved")
    assert first.pids() == pids
    assert first.stop() == 0
    assert scene.said() == [["stopped"]]
    assert {each["level"] for each in first.events("cut_off")} == {"WARNING"}, "no process had to end"
    second.wait_for(lambda: len(scene.history.runs()) >= 4, "the other has moved")
    scene.open_gate("go")
    scene.assert_promises()
    assert {run.attempt for run in scene.history.runs()} == {1}
