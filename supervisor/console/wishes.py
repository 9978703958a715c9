"""What a page may ask for. Each wish becomes a plan, which is carried out only once it has been confirmed."""

import secrets
import time
from typing import assert_never

import msgspec

from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Trouble
from kafkasup.supervisor.commands.dlq import named, plan_discard, select
from kafkasup.supervisor.commands.dlq_marks import FAILED, NEW
from kafkasup.supervisor.commands.places import parse_record
from kafkasup.supervisor.commands.seek import plan_seek
from kafkasup.supervisor.console.apps_process import AppsProcess
from kafkasup.supervisor.console.letters import Letters
from kafkasup.supervisor.hosts.desk import Desk
from kafkasup.supervisor.hosts.plans import Plan, plan_limit, plan_pause, plan_resume, plan_skip, plan_skip_failing

_KEPT_S = 300


class _Wish(msgspec.Struct, tag_field="action", tag=str.lower):
    pass


class Pause(_Wish):
    what: str = ""
    """Topics and partitions, as the command takes them."""


class Resume(_Wish):
    what: str = ""


class Limit(_Wish):
    rate: str
    what: str = ""


class Skip(_Wish):
    what: str
    """A record, or --all-failing."""


class Seek(_Wish):
    to: str
    what: str = ""
    state: str = ""


class _OfLetters(_Wish):
    ids: list[str] | None = None
    """With none, all that match these:"""
    search: str = ""
    error: str = ""
    state: str = "open"


class Replay(_OfLetters):
    pass


class Discard(_OfLetters):
    pass


Wish = Pause | Resume | Limit | Skip | Seek | Replay | Discard


class Plans:
    """Its methods raise Trouble or Misconfigured."""

    def __init__(self, desk: Desk, letters: Letters, app: AppsProcess) -> None:
        self._desk, self._letters, self._app = desk, letters, app
        self._open: dict[str, tuple[Plan, float]] = {}

    def make(self, wish: Wish, settings: Settings) -> tuple[str, Plan]:
        """`settings` name the group's topics."""
        plan, now = self._plan(wish, settings), time.monotonic()
        self._open = {name: each for name, each in self._open.items() if now < each[1]}
        self._open[name := secrets.token_hex(16)] = plan, now + _KEPT_S
        return name, plan

    def take(self, name: str) -> Plan:
        """Each only once, so that a request that is sent twice changes nothing twice."""
        if (found := self._open.pop(name, None)) is None or time.monotonic() > found[1]:
            raise Trouble("That confirmation has been used, or is over five minutes old. Ask again.")
        return found[0]

    def _plan(self, wish: Wish, settings: Settings) -> Plan:
        desk = self._desk
        match wish:
            case Pause():
                return plan_pause(desk, wish.what.split(), [])
            case Resume():
                return plan_resume(desk, wish.what.split(), [])
            case Limit():
                return plan_limit(desk, wish.rate.strip(), wish.what.strip() or None)
            case Skip():
                return (
                    plan_skip_failing(desk)
                    if wish.what == "--all-failing"
                    else plan_skip(desk, *parse_record(wish.what))
                )
            case Seek():
                places = [each for each in wish.what.split() if ":" in each or "[" in each]
                counts = desk.group.counts_of(topics := [each for each in wish.what.split() if each not in places])
                places += [f"{topic}:0-{counts.get(topic, 1) - 1}" for topic in topics]
                return plan_seek(
                    desk,
                    desk.settings if wish.state == "reset" else settings,
                    wish.to.strip(),
                    places,
                    wish.state or None,
                )
            case Discard():
                return plan_discard(settings, select(self._ids(wish), None, None, None, None))
            case Replay():
                ids = self._ids(wish)
                text = f"The app's handler will run on this machine, outside the live order, on {named(ids)}."
                return Plan([text], lambda author: self._app.replay(ids, author))
        assert_never(wish)

    def _ids(self, wish: _OfLetters) -> list[str]:
        """As on the command line, a replay takes one that was interrupted or discarded only if it is picked."""
        letters, ids = self._letters, wish.ids
        if ids is None:
            rows = [each for each in letters.matching(wish.search, wish.state) if wish.error in ("", each.error)]
            ids = [
                e.id
                for e in rows
                if (letters.state_of(e) in (NEW, FAILED) if isinstance(wish, Replay) else letters.is_open(e))
            ]
        if not ids:
            raise Trouble("No dead letter that is still open is among those. Nothing was changed.")
        return ids
