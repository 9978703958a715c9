"""Failures that are the user's to mend, and the exit codes that tell them from crashes."""

import difflib
from collections.abc import Iterable

EXIT_CRASHED = 70
EXIT_DRAIN_MISSED = 75
EXIT_MISCONFIGURED = 78


class Misconfigured(Exception):
    """A wrong setting or an app that cannot be loaded. Trying again would not help."""


class Trouble(Exception):
    """A command could not do its job just now. The message is a sentence for the user."""


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that offers the closest known name, or "" when none is close."""
    matches = difflib.get_close_matches(name, list(known), n=1, cutoff=cutoff)
    return f" Did you mean {matches[0]!r}?" if matches else ""
