"""What `kafkasup dlq list`, `show`, `replay` and `discard` do. They need the broker, and no running supervisor."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from kafkasup.shared.api.targets import parse_time
from kafkasup.shared.config.client_check import check_with_client
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured, Trouble
from kafkasup.shared.logs import printable, set_up_logging, text_of
from kafkasup.supervisor.commands.dlq_marks import DISCARDED, REPLAYED, STARTED, UNKNOWN, Marks
from kafkasup.supervisor.commands.dlq_replay import has_state, replay
from kafkasup.supervisor.commands.dlq_topics import DeadLetter, DeadLetterTopics
from kafkasup.supervisor.commands.places import parse_record
from kafkasup.supervisor.commands.reach import subscription_of
from kafkasup.supervisor.commands.tables import print_table
from kafkasup.supervisor.hosts.desk import Author, Desk
from kafkasup.supervisor.hosts.plans import Plan
from kafkasup.supervisor.hosts.records import Outcome
from kafkasup.worker.app.loader import load_program
from kafkasup.worker.sink.letter import own_headers

_MOST_NAMED = 5
_DOUBTS = {
    STARTED: "another replay is handling it, or died while it did, so its work may be partly done",
    UNKNOWN: "it is older than the topic of replay marks keeps them, so it may have been replayed",
}
_HAS_STATE = (
    "its handler has a state, which only a running worker may change. To have it handled, send it to its topic again"
)


def _parse_time(flag: str, text: str | None) -> float | None:
    """Milliseconds since the epoch."""
    try:
        return None if text is None else parse_time(text).timestamp() * 1000
    except ValueError as error:
        raise Misconfigured(f"{flag} {error}.") from None


@dataclass(frozen=True)
class Selection:
    ids: list[str]
    since_ms: float | None
    until_ms: float | None
    error: str | None
    key: str | None

    def of(self, topics: DeadLetterTopics) -> Iterator[DeadLetter]:
        ids = set(self.ids)
        for each in topics.letters():
            failure, written_ms = each.letter.failure, each.message.timestamp()[1]
            if (
                (not ids or each.id in ids)
                and (self.since_ms is None or written_ms >= self.since_ms)
                and (self.until_ms is None or written_ms < self.until_ms)
                and (self.error is None or self.error.lower() in f"{failure.kind}: {failure.message}".lower())
                and (self.key is None or each.message.key() == os.fsencode(self.key))
            ):
                yield each

    def require_ids(self, found: set[str]) -> None:
        if missing := [each for each in self.ids if each not in found]:
            raise Trouble(f"No dead letter {missing[0]} matches. kafkasup dlq list shows those of this group.")


def select(
    ids: list[str] | None, since: str | None, until: str | None, error: str | None, key: str | None
) -> Selection:
    listed = ["{}:{}:{}".format(*parse_record(each)) for each in ids or []]
    return Selection(listed, _parse_time("--since", since), _parse_time("--until", until), error, key)


def list_letters(settings: Settings, selection: Selection, *, as_json: bool) -> None:
    topics = _open(settings)
    marks = Marks(settings, topics)
    rows = sorted((_summary(each, marks) for each in selection.of(topics)), key=lambda row: row["time"])
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    table = [("ID", "TIME", "STATE", "KEY", "ERROR")] if rows else []
    for row in rows:
        error = f"{row['error'].removeprefix('builtins.')}: {row['message']}"
        key = "-" if row["key"] is None else row["key"]
        table.append((row["id"], row["time"][:19], row["state"], _cut(key, 24), _cut(error, 100)))
    print_table(table)
    note = f" {topics.unreadable} records with no dead-letter headers are not listed." if topics.unreadable else ""
    print(f"Dead letters of group {printable(settings.group)}: {len(rows)}.{note}")


def show_letters(settings: Settings, selection: Selection) -> None:
    topics = _open(settings)
    marks, found = Marks(settings, topics), set()
    for each in selection.of(topics):
        found.add(each.id)
        message = each.message
        fields = [
            *_summary(each, marks).items(),
            ("stored at", f"{message.topic()}:{message.partition()}:{message.offset()}"),
            *(("header", f"{name}={text_of(value)}") for name, value in own_headers(message.headers())),
            ("value", text_of(message.value())),
            *(("", line) for line in each.letter.failure.trace.splitlines()),
        ]
        print(*(f"{name:<10} {printable(str(value))}" for name, value in fields), "", sep="\n")
    selection.require_ids(found)
    if not found:
        print("No dead letter matches.")


def plan_discard(settings: Settings, selection: Selection) -> Plan:
    if selection == Selection([], None, None, None, None):
        raise Misconfigured(
            "Say which dead letters to discard: by their ids, or with --since, --until, --error or --key."
        )
    topics = _open(settings)
    marks, found = Marks(settings, topics), list(selection.of(topics))
    selection.require_ids({each.id for each in found})
    if not (letters := [each for each in found if marks.state_of(each) not in (REPLAYED, DISCARDED)]):
        raise Trouble("No dead letter matches that has not been replayed or discarded. Nothing was changed.")
    listed = named([each.id for each in letters])

    def carry_out(author: Author) -> Outcome:
        with closing(marks):
            marks.discard(letters)
        _note(settings, "discard", f"discard {listed}", author)
        return Outcome(lines=[f"Discarded {len(letters):,}."])

    return Plan([f"A replay will leave out {listed}. They stay in their topic, and can be replayed by id."], carry_out)


def replay_letters(
    settings: Settings, selection: Selection, author: Author, *, dry_run: bool, say: Callable[[str], None] = print
) -> bool:
    """Returns whether none failed."""
    set_up_logging(settings.log_format, settings.log_level, None)
    program = load_program(settings.of_all_sets())
    check_with_client(settings)
    topics = DeadLetterTopics(settings, program.routes)
    marks = Marks(settings, topics)
    found, refused = {}, set()
    for each in selection.of(topics):
        found[each.mark_key] = each.id, marks.state_of(each)
        refused |= {each.mark_key} if has_state(program, each) else set()
    selection.require_ids({name for name, _ in found.values()})
    done = sum(state == REPLAYED for _, state in found.values())
    wanted = {}
    for key, (name, state) in found.items():
        if key in refused:
            say(f"Left out {printable(name)}: {_HAS_STATE}.")
        elif state in _DOUBTS and not selection.ids:
            say(f"Left out {printable(name)}: {_DOUBTS[state]}. To run it anyway, name it with --id.")
        elif state != REPLAYED and (state != DISCARDED or selection.ids):
            wanted[key] = name
    if dry_run:
        for name in wanted.values():
            say(f"Would replay {printable(name)}.")
        say(f"Would replay {len(wanted)}; {done} were replayed before.")
        return True
    ran = taken = failed = 0
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with closing(marks), Progress(*columns, console=Console(stderr=True)) as progress:
        task = progress.add_task("Replaying", total=len(wanted))
        letters = (each for each in topics.letters() if each.mark_key in wanted)
        if wanted:  # Or the app's hooks would run for nothing.
            _note(settings, "replay", f"replay {named(list(wanted.values()))}", author)
            for each, has_run, error in replay(settings, program, topics.cluster, marks, letters):
                progress.advance(task)
                ran, taken, failed = ran + has_run, taken + (not has_run), failed + (error is not None)
                if error is not None:
                    say(printable(f"{each.id} failed again, with {type(error).__name__}: {error}"))
    others = f" Another replay took {taken}." if taken else ""
    say(f"Replayed {ran - failed}; {failed} failed; {done} were replayed before.{others}")
    return not (failed or refused)


def named(ids: list[str]) -> str:
    listed = ", ".join(ids[:_MOST_NAMED]) + " and more" * (len(ids) > _MOST_NAMED)
    return f"dead letter {listed}" if len(ids) == 1 else f"{len(ids):,} dead letters: {listed}"


def _note(settings: Settings, kind: str, what: str, author: Author) -> None:
    with closing(Desk(settings, None)) as desk:
        desk.note(kind, what, author)


def _open(settings: Settings) -> DeadLetterTopics:
    set_up_logging(settings.log_format, "error", None)
    check_with_client(settings)
    return DeadLetterTopics(settings, subscription_of(settings))


def _summary(each: DeadLetter, marks: Marks) -> dict[str, Any]:
    written = datetime.fromtimestamp(each.message.timestamp()[1] / 1000).astimezone()
    return {
        "id": each.id,
        "time": written.isoformat(timespec="milliseconds"),
        "state": marks.state_of(each),
        "key": text_of(each.message.key()),
        "attempts": each.letter.attempts,
        "error": each.letter.failure.kind,
        "message": each.letter.failure.message,
    }


def _cut(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 3] + "..."
