"""Numbers in few cells. What is not known is a question mark, never a zero."""

import math
from collections.abc import Sequence

_BARS = "▁▂▃▄▅▆▇█"


def amount(value: float | None) -> str:
    if value is None:
        return "?"
    if 0 < value < 9.95 and value != round(value):
        return f"{max(value, 0.1):.1f}"
    if value < 9999.5:
        return f"{value:.0f}"
    for unit in "kMGT":
        value /= 1000
        if value < 999.5:
            return f"{value:.1f}{unit}" if value < 99.95 else f"{value:.0f}{unit}"
    return f"{value / 1000:.0f}P"


def percent(share: float | None) -> str:
    return "?" if share is None else f"{share:.0%}"


def size(count: int) -> str:
    return f"{count / 2**20:.0f}M" if count < 1000 * 2**20 else f"{count / 2**30:.1f}G"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "?"
    if seconds == math.inf:
        return "never"
    for unit, length, below in (("s", 1, 100), ("m", 60, 100), ("h", 3600, 48)):
        if seconds / length < below:
            return f"{seconds / length:.0f}{unit}"
    return f"{seconds / 86400:.0f}d"


def bar(share: float) -> str:
    return _BARS[min(int(share * len(_BARS)), len(_BARS) - 1)]


def sparkline(values: Sequence[int], cells: int, *, is_flat: bool) -> str:
    """From the lowest value to the highest. `is_flat` keeps that from blowing noise up."""
    count = min(len(values), cells)
    shown = [values[round(n * (len(values) - 1) / max(count - 1, 1))] for n in range(count)]
    low, high = min(shown, default=0), max(shown, default=0)
    return "".join(bar(0 if is_flat or high == low else (each - low) / (high - low)) for each in shown)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
