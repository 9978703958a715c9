"""`app.run()`, from a script and from a Django management command."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.scene import keyed
from tests.support.supervisor import clean_environ
from tests.support.waiting import wait_until


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def settings(scene):
    given = {"brokers": [scene.kafka.broker.address], "group": scene.group, "topics": tuple(scene.topics), "procs": 1}
    client = {"client.id": "not-for-ps", "check.crcs": True}
    return given | {"pin": False, "scheme": "consumer-per-thread", "run_dir": "run-a", "client": client}


def start(scene, *arguments):
    """Both programs ignore the word `start` that follows."""
    return scene.start_with([], scene.folder / "run-a", command=[sys.executable, *arguments])


def test_a_script_becomes_the_supervisor_and_a_reload_brings_its_new_code(scene):
    scene.topic(1)
    script = """
        from recording_app import app as service, say
        service.on_process_start(lambda: say({!r}))
        if __name__ == "__main__":
            service.run(**{!r})
    """
    write(scene.folder, {"src/my-service.py": script.format("first", settings(scene))})
    (scene.folder / "recording_app.py").rename(scene.folder / "src/recording_app.py")
    supervisor = start(scene, "src/my-service.py")
    scene.produce(keyed(10, 5))
    scene.wait_finished()
    status = supervisor.status()
    assert (status["pid"], status["app"], status["scheme"]) == (supervisor.process.pid, "my-service:service", 1)
    assert {member.client_id for member in scene.kafka.members(scene.group)} == {"not-for-ps"}
    assert b"not-for-ps" not in Path(f"/proc/{status['pid']}/cmdline").read_bytes()
    write(scene.folder, {"src/my-service.py": script.format("the second", {})})
    scene.succeed("reload")
    assert scene.said() == [["first"], ["the second"]]
    scene.assert_promises()
    assert supervisor.stop() == 0


def test_a_management_command_whose_app_imports_models(scene):
    scene.topic(1)
    command = f"""
        from django.core.management import BaseCommand

        class Command(BaseCommand):
            def add_arguments(self, parser):
                parser.add_argument("word")

            def handle(self, **options):
                from shop.consumer import app
                app.run(**{settings(scene)!r})
    """
    manage = """
        import os
        from django.core.management import execute_from_command_line
        os.environ["DJANGO_SETTINGS_MODULE"] = "shop.settings"
        execute_from_command_line()
    """
    consumer = """
        from django.contrib.contenttypes.models import ContentType
        from kafkasup import App
        from recording_app import say

        app = App()
        app.handler()(lambda record: say(ContentType._meta.label))
    """
    files = {"manage.py": manage, "shop/management/commands/consume.py": command, "shop/consumer.py": consumer}
    write(scene.folder, files | {"shop/settings.py": "INSTALLED_APPS = ['shop', 'django.contrib.contenttypes']"})
    supervisor = start(scene, "manage.py", "consume")
    scene.produce(keyed(1, 1))
    wait_until(lambda: scene.said() == [["contenttypes.ContentType"]], supervisor.log)
    assert supervisor.stop() == 0


@pytest.mark.parametrize(
    ("call", "code", "said"),
    [
        ("app.run(group='g', brokers='127.0.0.1:1', procs=1)", 78, 'must stand under `if __name__ == "__main__":`'),
        ("app.run(group='g', proces=2)", 1, "no setting 'proces'. Did you mean 'procs'?"),
        ("app.run(group='g', threads=0)", 78, "must be auto or a whole number"),
        ("import concurrent.futures as f; f.ThreadPoolExecutor().submit(app.run).result()", 1, "from a thread"),
        ("import asyncio\nasync def serve(): app.run()\nasyncio.run(serve())", 1, "or an event loop"),
        ("App().run(group='g')", 1, "cannot tell the workers what to import"),
    ],
)
def test_mistakes_are_named(tmp_path, call, code, said):
    (tmp_path / "app.py").write_text(f"from kafkasup import App\napp = App()\napp.handler('t')(lambda _: 0)\n{call}")
    command = [sys.executable, "app.py"]
    done = subprocess.run(command, cwd=tmp_path, env=clean_environ(), capture_output=True, text=True, timeout=60)
    assert (done.returncode, said in done.stderr) == (code, True), done.stderr
