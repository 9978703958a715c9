"""kafkasup's logger and the app's are apart. Each case has a process of its own, since loguru's state is global."""

import json
import subprocess
import sys
import textwrap

import pytest

IMPORTS = "from loguru import logger\nfrom kafkasup.shared.logs import logger as ours, set_up_logging\n"


def run(source, before=""):
    """What the app's sinks printed, and the messages in kafkasup's log."""
    command = [sys.executable, "-c", textwrap.dedent(before) + IMPORTS + textwrap.dedent(source)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout.split(), [json.loads(line)["message"] for line in done.stderr.splitlines()]


def test_the_import_leaves_the_apps_sinks_alone_and_takes_nothing_from_them():
    before = """
        import sys, loguru
        loguru.logger.configure(handlers=[{"sink": sys.stdout, "format": "{message}"}], extra={"shop": 1})
        loguru.logger.disable("kafkasup")
    """
    source = """
        ours.remove()
        ours.add(lambda line: print(line.record["message"], len(line.record["extra"])))
        ours.info("ours"); logger.info("theirs")
    """
    assert run(source, before) == (["ours", "0", "theirs"], [])


@pytest.mark.parametrize("removal", ["remove(0)", "remove(handler_id=0)", "remove()", "configure(handlers=[])"])
def test_an_app_replaces_the_default_sink_in_a_fork_that_was_set_up_again(removal):
    source = f"""
        import os, sys
        set_up_logging("json", "info", None)
        if os.fork():
            assert os.wait()[1] == 0
            logger.info("parent")
        else:
            set_up_logging("json", "info", 0)
            logger.info("before")
            logger.{removal}
            own = logger.add(sys.stdout, format="{{message}}")
            logger.info("theirs"); ours.info("ours")
            logger.remove(own)
            logger.info("nowhere")
    """
    assert run(source) == (["theirs"], ["before", "ours", "parent"])


def test_an_apps_deep_copy_removes_only_its_own_sinks():
    source = """
        import copy, sys
        set_up_logging("json", "info", None)
        logger.remove()
        other = copy.deepcopy(logger)
        logger.add(sys.stdout, format="{message}")
        other.remove()
        logger.info("theirs")
    """
    assert run(source) == (["theirs"], [])


def test_ours_still_logs_while_the_process_ends():
    before = "import atexit\natexit.register(lambda: ours.info('last'))\n"
    assert run("set_up_logging('json', 'info', None)", before) == ([], ["last"])
