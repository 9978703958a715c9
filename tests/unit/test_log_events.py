"""The names that programs may look for in the log."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

from kafkasup.shared.logs import LINE_BYTES, EventName
from tests.support.wording import is_in_the_source, sources


def logged(log_format, source):
    before = f"from kafkasup.shared.logs import logger_for, set_up_logging\nset_up_logging({log_format!r}, 'info', 0)\n"
    done = subprocess.run([sys.executable, "-c", before + source], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stderr.splitlines()


def test_text_shows_neither_the_name_nor_the_fields():
    (line,) = logged("text", "logger_for('replacing', worker=3).info('Slot {}.', 3)")
    assert re.fullmatch(r"\S+ \S+ INFO +slot=0 pid=\d+ Slot 3\.", line)


def test_json_keeps_both_even_in_a_line_that_is_cut():
    (line,) = logged("json", "logger_for('replacing', worker=3).bind(detail='ü' * 9000).info('ü' * 9000)")
    assert len(line) < LINE_BYTES
    assert {"event": "replacing", "worker": 3, "slot": 0}.items() <= json.loads(line).items()


def test_an_apps_fields_stay_its_own():
    (line,) = logged("text", "import loguru; loguru.logger.bind(event='paid', kafkasup_event=1).info('Done.')")
    assert line.endswith("Done. event=paid kafkasup_event=1")


def test_the_manual_lists_every_name():
    page = (Path(__file__).parents[2] / "docs/reference/monitoring.md").read_text()
    rows = re.findall(r"^\| (`.*?) \|", page.split("## Events in the log")[1].split("\n## ")[0], re.MULTILINE)[1:]
    assert sorted(re.findall(r"`(\w+)[`{]", " ".join(rows))) == sorted(get_args(EventName))


def test_some_line_has_each_name():
    """Or a check that an event did not happen would hold for ever."""
    given = re.findall(r'(?:logger_for\(|event=)"(\w+)"', "".join(sources()))
    assert set(given) == set(get_args(EventName))


def test_words_count_as_the_sources_only_in_a_message():
    assert is_in_the_source("--share-work")
    assert not is_in_the_source("One format for our lines")  # The docstring of logs.py.


def test_a_flood_of_one_error_hides_no_other():
    lines = logged(
        "json",
        "from kafkasup.worker.app.errors import FailureLog\nlog = FailureLog()\n"
        "for error in ['ValueError'] * 50 + ['ConnectionError']: log.write('', '', 1.0, 'attempt_failed', error=error)",
    )
    assert [json.loads(each)["error"] for each in lines] == ["ValueError"] * 10 + ["ConnectionError"]
