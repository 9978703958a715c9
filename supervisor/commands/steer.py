"""`kafkasup reload` and `scale`. The parent does the work, and these wait for the outcome."""

import sys
import time

from kafkasup.shared.errors import Trouble
from kafkasup.shared.ipc.board import WorkerState
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.shared.logs import printable
from kafkasup.supervisor.control import ask, ask_for_overview
from kafkasup.supervisor.protocol import GetReload, Scale, StartReload

_POLL_S = 0.1


def reload(run_dir: RunDir) -> None:
    """Each step has a deadline in the parent."""
    request, shown = GetReload(ask(run_dir.socket, StartReload()).ticket), 0
    said: set[str] = set()
    while True:
        state = ask(run_dir.socket, request).reload
        for line in [each for each in state.progress if each not in said]:
            print(printable(line), flush=True)
            said.add(line)
        for slot in state.replaced[shown:]:
            print(f"Replaced slot {slot}.", flush=True)
        if state.error:
            print(*(printable(line) + "\n" for line in state.detail.splitlines()), sep="", end="", file=sys.stderr)
            raise Trouble(state.error)
        if state.is_over:
            print(state.outcome)
            return
        shown = len(state.replaced)
        time.sleep(_POLL_S)


def scale(run_dir: RunDir, count: int, set_name: str | None) -> None:
    within_s = ask(run_dir.socket, Scale(count, set_name)).within_s
    deadline = time.monotonic() + within_s
    while True:
        workers = [each for each in ask_for_overview(run_dir).workers if each.set == set_name]
        late = [each for each in workers if not each.state.is_up]
        if not late:
            print(f"{len(workers)} workers{f' in set {printable(set_name)}' if set_name else ''}.")
            return
        failing = [each for each in late if each.state is WorkerState.BACKOFF and each.problems]
        if failing or time.monotonic() > deadline:
            worker = (failing or late)[0]
            problems = " ".join(each.text for each in worker.problems)
            raise Trouble(f"The number is set, but slot {worker.slot} is in state {worker.state}. {problems}")
        time.sleep(_POLL_S)
