"""Log lines keep the time zone in which the process began, with its summer time."""

import json
import os
import subprocess
import sys

import pytest

SCRIPT = """
import logging, os, time
from kafkasup.shared.logs import set_up_logging

set_up_logging("json", "info", 0)
os.environ["TZ"] = "CST6"
time.tzset()
for created in 1768478400, 1784116800:  # Noon in UTC, on 15 January and 15 July 2026.
    logging.root.handle(logging.makeLogRecord({"created": created, "levelno": 30}))
"""


@pytest.mark.parametrize(
    ("zone", "times"),
    [
        ("Europe/Berlin", ["13:00:00.000+01:00", "14:00:00.000+02:00"]),
        (":Europe/Berlin", ["13:00:00.000+01:00", "14:00:00.000+02:00"]),
        ("IST-5:30", ["17:30:00.000+05:30"] * 2),
        ("", ["12:00:00.000+00:00"] * 2),
    ],
)
def test_an_app_that_sets_a_time_zone_does_not_move_the_log(zone, times):
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=os.environ | {"TZ": zone}, capture_output=True)
    assert [json.loads(line)["time"][11:] for line in done.stderr.splitlines()] == times
