"""Has a release's own code store a sample of each format that needs no broker, in the current folder.

Its argument is the release. The imports are those of that release, and not of the present code.
"""

import json
import pickle
import sys
import time
from pathlib import Path
from types import SimpleNamespace

RUN_DIR = Path("run")
PARTITION, TOKEN, TOPIC_ID = ("orders", 3), 0x1234_5678_9ABC_DEF0, 0x7654_3210_0FED_CBA9
FRONTIER, HOLES = 1100, (1000, 1001, 1017, 1090)
SUSPECT = {"offset": 1001, "deaths": 3, "charges": 1, "crowd": 4, "cause": 11, "span": 2}
ATTEMPTS = [(1000, 2, 1_790_000_000_000, False), (1017, 300, 1_790_000_060_000, True)]
"""Offset, failed attempts, time of the next, and whether a Retry asked for it."""
DEATH = {"cause": 9, "offsets": [1001, 1017], "crowd": 5, "spans": [1, 16]}
MEMBER = {"slot": 2, "id": "host-2-0", "group": "shop", "topics": ["orders"], "assignor": "cooperative-sticky"}
FAILURE = "builtins.ValueError", "Zoë's card", "Traceback: here", "builtins.KeyError"
PAUSES = {"orders": frozenset({1, 3}), "refunds": None}
SETTINGS = {"group": "shop", "brokers": ("two:9092", "one:9092"), "topics": ("orders",), "run_dir": RUN_DIR}
WISH, SPAN = ("-2h", None, ["0-3"]), ("orders", 3, 10, 500, 7)
_MESSAGE = SimpleNamespace(
    topic=lambda: "orders",
    partition=lambda: 3,
    offset=lambda: 1001,
    timestamp=lambda: (1, 1_780_000_000_000),
    headers=lambda: [("own", b"kept")],
)


def _admit(ledger):
    """Returns the cells of the records that are to finish."""
    offsets = range(HOLES[0], FRONTIER)
    return [cell for offset, cell in zip(offsets, ledger.admit(offsets), strict=True) if offset not in HOLES]


def _first():
    from kafkasup.shared.deaths import Death, write_death
    from kafkasup.shared.orders import Order, leave_order
    from kafkasup.shared.pauses import Pauses, write_pauses
    from kafkasup.shared.rundir import RunDir
    from kafkasup.worker.commit.journal import Journal
    from kafkasup.worker.commit.ledger import Ledger
    from kafkasup.worker.commit.metadata import Commit, encode
    from kafkasup.worker.commit.progress import Progress
    from kafkasup.worker.failure.case import Failure
    from kafkasup.worker.failure.letter import letter_headers, read_letter
    from kafkasup.worker.failure.letterbox import DeadLetter
    from kafkasup.worker.failure.suspects import Suspect
    from kafkasup.worker.ownership.membership import Membership

    (run_dir := RunDir(RUN_DIR)).acquire()
    ledger = Ledger(Journal(run_dir, PARTITION, TOKEN).grow, Progress(HOLES[0]))
    for cell in _admit(ledger):
        ledger.finish(cell)
    write_death(run_dir, TOKEN, Death(**DEATH))
    write_pauses(run_dir, Pauses("shop", PAUSES))
    Membership(**MEMBER).record(run_dir, MEMBER["topics"])
    for number, kind in enumerate(["seek", "skip"]):
        leave_order(run_dir, ("orders", number), Order(kind, "shop", 42, time.time() + 3600, "Why"))
    headers = letter_headers(_MESSAGE, "shop", Failure(*FAILURE), 3, brief=False)
    return {
        "member_prefix": run_dir.member_prefix(),
        "metadata": encode(Commit(TOKEN, TOPIC_ID, ledger.progress(), (Suspect(**SUSPECT),))),
        "headers": headers,
        "mark_key": DeadLetter(_MESSAGE, read_letter(headers)).mark_key,
    }


def _second():
    from kafkasup.shared.config.agreement import note_start
    from kafkasup.shared.config.settings import Settings
    from kafkasup.shared.ipc.deaths import Death, write_death
    from kafkasup.shared.ipc.instructions import Instruction, leave_instruction
    from kafkasup.shared.ipc.pauses import Pauses, write_pauses
    from kafkasup.shared.ipc.rundir import RunDir
    from kafkasup.supervisor.commands.backfill.plan import Plan, Span, Wish, directory_for, write_plan
    from kafkasup.supervisor.commands.dlq_letter import read_letter
    from kafkasup.supervisor.commands.dlq_topics import DeadLetter
    from kafkasup.worker.core.attempts import Attempts, AttemptsTable
    from kafkasup.worker.core.history import Failure
    from kafkasup.worker.core.ledger import Ledger
    from kafkasup.worker.core.metadata import Commit, encode
    from kafkasup.worker.core.progress import Progress
    from kafkasup.worker.core.suspects import Suspect
    from kafkasup.worker.host.disk import Disk
    from kafkasup.worker.kafka.membership import Membership
    from kafkasup.worker.sink.letter import letter_headers

    (run_dir := RunDir(RUN_DIR)).acquire()
    note_start(settings := Settings(**SETTINGS))
    journal = (disk := Disk(run_dir, "shop")).new_journal(PARTITION, TOKEN)
    ledger = Ledger(journal.grow_ledger, Progress(HOLES[0]))
    ledger.finish(_admit(ledger))
    AttemptsTable(journal.grow_attempts, attempts := tuple(Attempts(*each) for each in ATTEMPTS))
    write_death(run_dir, TOKEN, Death(**DEATH))
    write_pauses(run_dir, Pauses("shop", PAUSES))
    disk.record_member(Membership(**MEMBER, version=2, transactional_id="shop-host-2-0"), MEMBER["topics"])
    expires_at = time.time() + 3600
    for number, kind in enumerate(["seek", "skip"]):
        leave_instruction(run_dir, ("orders", number), Instruction(kind, "shop", 42, expires_at, "Why"))
    leave_instruction(run_dir, ("orders", 2), Instruction("skip-failing", "shop", 0, expires_at, "Why", 2, ["OSError"]))
    (backfill := directory_for(settings, Wish(*WISH))).prepare()
    write_plan(backfill, Plan(1, "shop-backfill-1", "from then until now", [Span(*SPAN)]))
    headers = letter_headers(_MESSAGE, "shop", Failure(*FAILURE), 3, brief=False)
    return {
        "member_prefix": run_dir.member_prefix(),
        "metadata": encode(Commit(TOKEN, TOPIC_ID, ledger.progress(), (Suspect(**SUSPECT),), attempts)),
        "headers": headers,
        "mark_key": DeadLetter(_MESSAGE, read_letter(headers)).mark_key,
    }


if __name__ == "__main__":
    sample = {"e380d10": _first, "f592351": _second}[sys.argv[1]]()
    Path("sample.pickle").write_bytes(pickle.dumps(sample))
    print(json.dumps([each.__file__ for name, each in sys.modules.items() if name.startswith("kafkasup.")]))
