"""The lock without which no process may use a slot's member ids."""

import os
import time

from kafkasup.shared.ipc.rundir import RunDir


class SlotLock:
    def __init__(self, run_dir: RunDir, slot: int) -> None:
        self._run_dir, self._name = run_dir, f"slot-{slot}"
        self._descriptor: int | None = None

    def take(self) -> None:
        """Wait until the slot's last process has given it up, or is gone for certain."""
        while not self.try_to_take():
            time.sleep(0.01)

    def try_to_take(self) -> bool:
        try:
            self._descriptor = self._run_dir.try_lock(self._name)
        except OSError:
            # The lock is a second line of defence: the parent fills a slot only after it has seen it free, and its
            # own predecessor's workers died with that.
            return True
        return self._descriptor is not None

    def give_up(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
