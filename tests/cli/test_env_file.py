"""Settings in a .env file."""

import json
import os
import signal

import pytest

from kafkasup.shared.config.sources import find_run_dir, load_settings
from kafkasup.shared.errors import Misconfigured
from tests.support.scene import keyed
from tests.support.supervisor import kafkasup

APP = """
import os, dotenv, kafkasup
dotenv.load_dotenv(".env")
app = kafkasup.App()
app.handler("t")(lambda record: None)
"""


def load(folder, content, environ=None, **flags):
    (file := folder / ".env").write_bytes(content)
    return load_settings({"env_file": str(file)} | flags, [], None, environ or {}, needs_group=False)


def test_it_ranks_between_the_environment_and_the_settings_file(tmp_path, monkeypatch):
    monkeypatch.setenv("STAGE", "live")
    (config := tmp_path / "shop.toml").write_text('env_file = "shop.env"\nthreads = 1\nattempts = 1\nfetchers = 1')
    (tmp_path / "shop.env").write_text(
        "KAFKASUP_THREADS=2\nKAFKASUP_ATTEMPTS=2\nKAFKASUP_FETCHERS=2\nKAFKASUP_GROUP=shop-${STAGE}\nSTAGE=test\n"
        "KAFKASUP_RUN_DIR=/state\nID=from-the-file\nKAFKASUP_CLIENT_CLIENT_ID=${env:ID}\n"
    )
    settings = load_settings({"threads": "4"}, [], config, {"KAFKASUP_ATTEMPTS": "3", "STAGE": "live"})
    assert (settings.threads, settings.attempts, settings.fetchers, settings.group) == (4, 3, 2, "shop-live")
    assert settings.client["client.id"] == "from-the-file"
    assert "STAGE" not in settings.variables
    assert find_run_dir({}, config, {}) == settings.run_dir == tmp_path / "/state"


@pytest.mark.parametrize(
    "content",
    [
        b"KAFKASUP_EXACTLY_ONCE=true",
        b"\xef\xbb\xbfKAFKASUP_EXACTLY_ONCE=true\r\n",
        b"# Payments\n\nexport KAFKASUP_EXACTLY_ONCE = 'true'  # Never twice\n",
        b'KEY="a\nb"\nKAFKASUP_EXACTLY_ONCE="True"\n',
    ],
)
def test_the_usual_spellings_are_read(tmp_path, content):
    assert load(tmp_path, content).exactly_once


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"A=1\n\nKAFKASUP_EXACTLY_ONCE: secret\n", "Line 3 of"),
        (b"KAFKASUP_EXACTLY_ONCE\n", "Line 1 of"),
        (b'A="secret\nKAFKASUP_EXACTLY_ONCE=true\n', "Line 1 of"),
        (b"KAFKASUP_EXACTLY_ONE=true", "Did you mean 'KAFKASUP_EXACTLY_ONCE'"),
        ("KAFKASUP_EXACTLY_ONCE=true".encode("utf-16"), "in UTF-8"),
    ],
)
def test_no_line_is_passed_over(tmp_path, content, said):
    with pytest.raises(Misconfigured, match=said) as refusal:
        load(tmp_path, content)
    assert "secret" not in str(refusal.value).replace(str(tmp_path), "")


@pytest.mark.parametrize("command", [["start"], ["start", "--preload"], ["check"]], ids=" ".join)
def test_a_setting_that_appears_only_at_import_is_refused_by_name(tmp_path, no_broker, command):
    (tmp_path / "app.py").write_text(APP)
    harmless = "KAFKASUP_GROUP=beaten-by-the-flag\nKAFKASUP_ORDER=key\nKAFKASUP_SERVICE_HOST=x\n"
    (tmp_path / ".env").write_text(f"{harmless}KAFKASUP_EXACTLY_ONCE=true\nKAFKASUP_CLIENT_CLIENT_ID=secret")
    done = kafkasup(*command, "-g", "g", "-b", no_broker, "--procs", 1, cwd=tmp_path)
    said = done.stdout + done.stderr
    assert (done.returncode, "secret" in said) == (78, False)
    assert "sets KAFKASUP_CLIENT_CLIENT_ID, KAFKASUP_EXACTLY_ONCE, but" in said


def test_a_file_that_the_app_may_read_by_other_means_gets_a_notice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("KAFKASUP_EXACTLY_ONCE=true\nOTHER=1")
    (notice,) = load_settings({"group": "g"}, [], None, {}).notices
    assert "KAFKASUP_EXACTLY_ONCE" in notice
    assert load_settings({"group": "g"}, [], None, {"KAFKASUP_EXACTLY_ONCE": "true"}).notices == ()


def test_the_app_gets_the_variables_and_a_reload_reads_them_again(scene):
    scene.topic(1)
    scene.write_app('import os, dotenv\nsay(os.environ.get("WORD"))\ndotenv.load_dotenv(".env")')
    (file := scene.folder / ".env").write_text("WORD=first\nKAFKASUP_THREADS=2")
    supervisor = scene.start("--env-file", ".env")
    supervisor.wait_running()
    # Until the reload, a worker that crashes comes back as it was.
    file.write_text("KAFKASUP_THREADS=3\nKAFKASUP_ATTEMPTS=9")
    os.kill(supervisor.pids()[0], signal.SIGKILL)
    scene.wait_finished(scene.produce(keyed(1, 1)))
    assert supervisor.workers()[0]["threads"] == 2
    scene.succeed("reload")
    assert json.loads(scene.succeed("status", "--json"))["workers"][0]["threads"] == 3
    file.write_text("WORD=checked")
    scene.succeed("check", "--env-file", ".env", "-b", scene.kafka.broker.address, "-g", "g", "-t", scene.topics[0])
    assert scene.said() == [["first"], ["first"], [None], ["checked"]]
