import subprocess
import sys

CODE = """
import os
from collections import deque
from types import SimpleNamespace
from kafkasup.shared.clock import Clock
from kafkasup.worker.app.forks import keep_forks_out
from kafkasup.worker.core_lock import CoreLock

keep_forks_out(SimpleNamespace(rows=[]))
lock, child = CoreLock(None, deque(), Clock()), os.fork()
with lock:
    print("the worker" if child else "its child", flush=True)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != 0)
"""


def test_a_process_that_the_app_forked_ends_before_it_reaches_the_core():
    """It shares the journals, and could clear a cell that the worker has given to another record."""
    done = subprocess.run([sys.executable, "-c", CODE], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["the worker", "True"]
