"""Collections are paced, and an app's cycles are still collected. Each case has an interpreter of its own."""

import subprocess
import sys

START = """
import gc, weakref
from kafkasup.worker.app.garbage import allow_collection, pace_collections

class Node: pass

def litter(count):
    nodes = [Node() for _ in range(count)]
    for node in nodes:
        node.me = node
    return weakref.ref(nodes[0])

pace_collections()
gc.collect()
"""


def printed_by(code):
    return subprocess.run([sys.executable, "-c", START + code], capture_output=True, text=True, check=True).stdout


def test_cycles_wait_for_a_tick_and_no_longer():
    # With no GIL, Python also waits for its memory to grow, unless the second threshold is 0.
    code = "gc.set_threshold(gc.get_threshold()[0], 0)\n"
    code += "first = litter(10_000); litter(10_000); print(first() is None)\n"
    assert printed_by(code + "allow_collection(); litter(2000); print(first() is None)").split() == ["False", "True"]


def test_with_no_tick_they_are_collected_once_there_are_many():
    assert printed_by("first = litter(1)\nfor _ in range(300): litter(1000)\nprint(first() is None)") == "True\n"


def test_the_apps_own_threshold_stands():
    code = "gc.set_threshold(123); gc.collect(); allow_collection(); print(gc.get_threshold()[0])"
    assert printed_by(code) == "123\n"
