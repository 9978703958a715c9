"""That the benchmark runs, and that its check can fail. No figure is judged here."""

import json
import subprocess
import sys

import numpy as np
import pytest
from confluent_kafka import Message

from tests.load.data import Data
from tests.load.measure import ROOT
from tests.load.outputs import output_faults
from tests.load.traces import END, START, faults

DATA = Data(records=200, partitions=2, keys=6)
IDS = (DATA.offset_of * DATA.partitions + DATA.partition_of).tolist()
A1, A2, *_ = (each for each, key in zip(IDS, DATA.key_of, strict=True) if key == 0)


def judged(marks, order="key", committed=(0, 0), is_whole=False):
    kinds, numbers = np.array(marks).T
    return faults([(kinds, numbers)], DATA, order, committed, has_ends=True, is_whole=is_whole)


def calls(*ids):
    return [(kind, each) for each in ids for kind in (START, END)]


def test_a_run_in_order_has_no_fault_however_it_is_cut_off():
    assert judged(calls(*IDS), "partition", np.bincount(DATA.partition_of), is_whole=True) == []
    assert judged(calls(*IDS)[:101]) == []
    assert judged(calls(*reversed(IDS)), "none", is_whole=True) == []


@pytest.mark.parametrize(
    ("marks", "options", "fault"),
    [
        (calls(A2, A1), {}, "1 records out of key order"),
        ([(START, A1), (START, A2), (END, A1), (END, A2)], {}, "1 records out of key order"),
        (calls(A2), {}, "1 records passed over"),
        (calls(A1, A1), {"order": "none"}, "1 records run twice"),
        ([(START, 0)], {"order": "none", "committed": (1, 0)}, "1 records passed over"),
        (calls(*IDS[:-1]), {"is_whole": True}, "1 records passed over"),
    ],
)
def test_the_check_finds(marks, options, fault):
    assert judged(marks, **options) == [fault]


@pytest.mark.long
@pytest.mark.needs_broker
def test_a_sweep_of_the_users_own_handler(tmp_path):
    (tmp_path / "mine.py").write_text("import time\ndef handle(record):\n    time.sleep(float(record.value))")
    (tmp_path / "values").write_text("0.01\n0.02\n")
    flags = f"--sweep {tmp_path}/mine.py:handle --values {tmp_path}/values --procs 1 --threads 1,4 --records 5000"
    command = [sys.executable, "-m", "tests.load.loadtest", *flags.split(), "--repeats=1", "--seconds=1"]
    done = subprocess.run([*command, "--out", tmp_path], cwd=ROOT, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    (sweep,) = json.loads((tmp_path / "results.json").read_text())["workloads"]
    assert [bool(row["runs"][0]["handled"]) for row in sweep["rows"]] == [True, True]
    assert "1 workers of 4 threads" in (tmp_path / "chart.svg").read_text()


@pytest.mark.parametrize(
    ("ids", "committed", "found"),
    [
        (IDS, np.bincount(DATA.partition_of), []),
        (IDS[:-1], np.bincount(DATA.partition_of), ["1 records committed with no output"]),
        ([A2], (0, 0), ["1 outputs out of key order, or after a gap"]),
        ([A1, A1], (0, 0), ["1 outputs written twice", "1 outputs out of key order, or after a gap"]),
    ],
)
def test_the_check_of_outputs_can_fail(ids, committed, found):
    messages = [Message(value=b'{"id":"%010d"}' % each) for each in ids]
    assert output_faults(messages, DATA, committed, is_exact=False) == found
