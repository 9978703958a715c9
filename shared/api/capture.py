"""Where producers and outboxes put what they send while a test captures it."""

from collections.abc import Callable

from kafkasup.shared.api.outputs import Output

TAKERS: list[Callable[[list[Output]], None]] = []


def takes(outputs: list[Output]) -> bool:
    """If so, they must go nowhere else."""
    for take in TAKERS:
        take(outputs)
    return bool(TAKERS)
