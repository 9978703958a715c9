"""What a handler's log lines say of their record."""

import json

import pytest

from tests.support.supervisor import JSON

APP = """
    import logging
    from loguru import logger
    app = App()

    def log(kind):
        logging.getLogger("shop").info("by logging %s", kind, extra={"order": "A 1", "topic": "mine"})
        logger.bind(order=7).info("by loguru {}", kind)

    @app.handler(TOPICS[0])
    def plain(record):
        log("plain")

    @app.handler(TOPICS[1], batch_size=2, batch_wait=30)
    def batch(records):
        log("batch")

    async def linger(offset):
        await asyncio.sleep(0.2)
        logging.info("late %d", offset)

    @app.handler(TOPICS[2], concurrency=1)
    async def waiting(record, context):
        setattr(context.thread, str(record.offset), asyncio.create_task(linger(record.offset)))
        await asyncio.to_thread(log, "async")

    @app.on_thread_stop
    def goodbye():
        logging.info("outside")
"""


def logged(scene, *flags, more=""):
    topics = [scene.topic(1) for _ in range(3)]
    scene.write_app(f"\n    TOPICS = {topics!r}{APP}    {more}")
    for topic in topics:
        scene.produce([{"value": "x"}] * 2, topic)
    supervisor = scene.start("--threads", 1, *flags, topics=[])
    scene.wait_no_lag()
    supervisor.wait_for_log("late 1")
    assert supervisor.stop() == 0
    return topics, supervisor.log()


def test_as_text(scene):
    (plain, batch, waiting), log = logged(scene)
    assert f'record={plain}[0]@1 shop: by logging plain order="A 1" topic=mine\n' in log
    assert f"record={batch}[0]@0-1 by loguru batch order=7\n" in log
    assert f"record={waiting}[0]@1 by loguru async order=7\n" in log
    assert f"record={waiting}[0]@0 root: late 0\n" in log
    assert {"record=" in line for line in log.splitlines() if "outside" in line} == {False}


def test_as_json(scene):
    (plain, batch, _), log = logged(scene, *JSON)
    last = {each["message"]: each for each in map(json.loads, log.splitlines())}
    assert {"topic": plain, "partition": 0, "offset": 1, "order": 7}.items() <= last["by loguru plain"].items()
    wanted = {"topic": "mine", "record_topic": batch, "offset": 0, "last_offset": 1, "order": "A 1"}
    assert wanted.items() <= last["by logging batch"].items()
    assert "offset" not in last["outside"]


@pytest.mark.long
def test_in_a_replay(scene):
    topics = [scene.topic(1) for _ in range(3)]
    scene.write_app("app = App()\napp.handler(no_retry=ZeroDivisionError)(lambda record: 1 / 0)")
    for topic in topics:
        scene.produce([{"value": "x"}], topic)
    supervisor = scene.start()
    scene.wait_no_lag()
    scene.write_app(f"\n    TOPICS = {topics!r}{APP}")
    done = scene.command("dlq", "replay")
    assert done.returncode == 0, done.stderr
    for topic, kind in zip(topics, ("plain", "batch", "async"), strict=True):
        assert f"record={topic}[0]@0 by loguru {kind} order=7\n" in done.stderr
    assert {"record=" in line for line in done.stderr.splitlines() if "outside" in line} == {False}
    assert supervisor.stop() == 0


@pytest.mark.long
def test_in_formats_of_the_apps_own(scene):
    more = (
        "logging.basicConfig(level='INFO', format='<%(kafkasup_record)s> %(message)s'); "
        "logger.remove(); logger.add(sys.stderr, format='<{extra[kafkasup_record]}> {message}'.replace('<', '\\\\<'))"
    )
    (plain, _, _), log = logged(scene, more=more)
    assert all(f"<{plain}[0]@1> by {library} plain" in log for library in ("logging", "loguru"))
    assert "<-> outside" in log
