"""A command's side of the instructions that it leaves for running workers."""

import time
from collections.abc import Callable
from typing import Literal

from kafkasup.shared.errors import Trouble
from kafkasup.shared.ipc.instructions import Instruction, instructed_partitions, leave_instruction, remove_instruction
from kafkasup.shared.ipc.rundir import RunDir

PATIENCE_S = 15
"""Past drain_timeout, for the workers to stop the partitions and claim them again."""


def have_carried_out(
    run_dir: RunDir,
    group: str,
    drain_timeout: float,
    kind: Literal["seek", "skip"],
    offsets: dict[tuple[str, int], int],
    reason: str = "",
    meanwhile: Callable[[], object] = lambda: None,
) -> None:
    """Raises Trouble if that takes too long. What is left is withdrawn."""
    within_s = drain_timeout + PATIENCE_S
    instructions = {
        which: Instruction(kind, group, at, time.time() + within_s, reason) for which, at in offsets.items()
    }
    deadline = time.monotonic() + within_s
    try:
        for which, instruction in instructions.items():
            leave_instruction(run_dir, which, instruction)
        while (left := instructed_partitions(run_dir) & instructions.keys()) and time.monotonic() < deadline:
            meanwhile()
            time.sleep(0.05)
    finally:
        for which, instruction in instructions.items():
            remove_instruction(run_dir, which, instruction)
    if left:
        names = ", ".join(f"{topic}[{number}]" for topic, number in sorted(left))
        raise Trouble(
            f"The {kind} of {names} was not done within {within_s:g} s, and is withdrawn; "
            f"{len(instructions) - len(left)} others were done. kafkasup status may say what stands in the way."
        )
