"""Keeps Python's collector of cycles from running again and again for nothing.

It runs whenever enough objects have piled up, and each fetch or burst of async calls does that. With 1,000 calls in
flight it took 30% of a worker's time. So after each collection the next waits for a tick, or for far more objects.
"""

import gc

_YOUNG_OBJECTS, _WITHIN_A_TICK = 2000, 100_000
"""The first is Python's own, from 3.13 on."""


def pace_collections() -> None:
    """Call before the app is imported. If that sets a threshold of its own, it stands."""
    gc.set_threshold(_YOUNG_OBJECTS)
    gc.callbacks.append(lambda *_: _move_threshold(_YOUNG_OBJECTS, _WITHIN_A_TICK))


def allow_collection() -> None:
    """For each tick."""
    _move_threshold(_WITHIN_A_TICK, _YOUNG_OBJECTS)


def pass_over(thing: object) -> None:
    """For one that can be in no cycle, so that no collection looks at it. Only compiled code can: see `garbage.pxd`."""


def _move_threshold(before: int, after: int) -> None:
    if gc.get_threshold()[0] == before:
        gc.set_threshold(after)
