"""Finds the release that the home directory holds just now."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured
from kafkasup.supervisor.plan import plan_sets
from kafkasup.supervisor.policy.release import Release
from kafkasup.supervisor.version import installed_version


class Releases:
    def __init__(self, home: Path | None, load: Callable[[], Settings]) -> None:
        """`load` reads the settings from the current directory."""
        self._home = _named_by_the_shell() if home is None else home.absolute()
        self._load = load
        if not sys.flags.safe_path and sys.path[0] == os.getcwd():
            del sys.path[0]  # Put there by `python -m`. Later releases would find the first one's modules.

    def current(self) -> Release:
        """Follows the home directory's links afresh, and moves there. Raises Misconfigured."""
        try:
            os.chdir(self._home)
        except OSError as error:
            raise Misconfigured(f"Cannot change to {self._home}: {error.strerror}.") from None
        settings = self._load()
        sets = {own.set_name: own for own in plan_sets(settings)}
        return Release(Path.cwd(), settings, sets, installed_version())


def _named_by_the_shell() -> Path:
    """The kernel knows the current directory only with its links resolved."""
    named = Path(os.environ.get("PWD", "."))
    return named if named.is_absolute() and named.exists() and named.samefile(".") else Path.cwd()
