"""Computes the number of threads for `--threads auto`. Pure.

While all threads are busy and records queue up, the rate is the threads over a call's wall time. So it rises with the
threads until the CPU is full, which the CPU time foretells, or until calls get slower, because they wait for the GIL or
for a saturated service. Nothing foretells the second. So the pool grows in bounded steps, and a step that goes too far
gives the point at which calls began to slow. The size then rests until the rate shifts.

Threads that stand idle behind hot keys, a pause or a rate limit say nothing about the size, and nor does an outage.
"""

import math
from statistics import fmean
from typing import NamedTuple

FEWEST_THREADS = 2
"""With one, any slow record would hold up all keys."""
MOST_THREADS = 256

_PRICE, _LEAST_GAIN = 0.07, 1.03
"""Twice the threads must be 2 ** _PRICE times as fast, or 5%. A new size must promise the least gain beyond that."""
_LONG_STEP, _SHORT_STEP = 4, 1.25
_BUSY, _GIL_FULL, _PAST_THE_GIL, _CPU_AIM = 0.75, 0.85, 1.15, 1.3
"""The last three are in cores. Aiming past one shows whether the handler lets go of the GIL."""
_SHIFT, _APART = 1.3, 1.15
"""Rates closer than the first count as the same work. Sizes closer than the second give no slope."""
_WARMING, _MEASURING, _RESTING = 0.25, 1, 6
"""How long a window is. A length of 1 is 0.35 s, 4 calls on each busy thread, and 200 calls or 3 s."""
_RECHECK_S, _IDLE_S = 300, 30
"""The first is of backlog. A service that has gained capacity shows it only to more callers."""


class Meter(NamedTuple):
    """Totals since the process started."""

    at: float
    records: int
    calls: float
    handler_s: float
    cpu_s: float


class Decision(NamedTuple):
    threads: int
    reason: str


class _Point(NamedTuple):
    threads: int
    rate: float
    wall_s: float
    cpu: float
    is_busy: bool


class PoolSize:
    def __init__(self, threads: int) -> None:
        self.threads = self._first = threads
        self._since: Meter | None = None
        self._is_warm = False
        self._running: list[tuple[float, int]] = []
        """The time and the threads in a call, at each look since the pool was last too small."""
        self._begin([], _LONG_STEP)

    def observe(self, meter: Meter, running: int, queued: int, *, is_outage: bool) -> Decision | None:
        """Call several times a second."""
        decision = self._let_idle_go(meter.at, running)
        if is_outage and self._points and self._rests_s is None:  # The last step may be its cause.
            decision = Decision(self._rest(), "the handler keeps failing")
        elif self._since is None or queued <= self.threads or is_outage or decision:
            self._since, self._is_warm = meter, False
        else:
            decision = self._measure(self._since, meter, running)
        if decision is None or decision.threads == self.threads:
            return None
        self.threads, self._since, self._is_warm, self._running = decision.threads, meter, False, []
        return decision

    def _begin(self, points: list[_Point], step: float, checked: int = 0) -> None:
        """`points` are the sizes already measured on this work, smallest first."""
        self._points, self._step, self._checked = points, step, checked
        self._rests_s: float | None = None

    def _let_idle_go(self, now: float, running: int) -> Decision | None:
        self._running.append((now, running))
        if now - self._running[0][0] < _IDLE_S:
            return None
        busy, self._running = fmean(each for _, each in self._running), []
        if busy >= self.threads / 4 or self.threads <= self._first:
            return None
        self._begin([], _LONG_STEP)
        return Decision(max(math.ceil(3 * busy), self._first), f"only {busy:.1f} were busy over {_IDLE_S} s")

    def _measure(self, since: Meter, meter: Meter, running: int) -> Decision | None:
        seconds, records, calls, handler_s, cpu_s = (b - a for a, b in zip(since, meter, strict=True))
        length = _WARMING if not self._is_warm else _MEASURING if self._rests_s is None else _RESTING
        if min(seconds / 0.35, calls / (4 * running or 1), max(calls / 200, seconds / 3)) < length:
            return None
        self._since, self._is_warm = meter, True
        if length == _WARMING or not records:
            return None
        is_busy = handler_s >= _BUSY * self.threads * seconds
        point = _Point(self.threads, records / seconds, handler_s / calls, cpu_s / seconds, is_busy)
        # A few keys can be too many callers for a service, though they leave threads idle.
        is_slowed = any(point.wall_s > _SHIFT * each.wall_s for each in self._points)
        if not (is_busy or is_slowed or _GIL_FULL < point.cpu < _PAST_THE_GIL):
            return None
        self._running = []
        if self._rests_s is not None:
            self._rests_s -= seconds
            change = point.rate / max(self._points, key=_worth).rate
            if not 1 / _SHIFT < change < _SHIFT:  # A service that has slowed down gets fewer callers first.
                self._begin([], _SHORT_STEP if change > 1 else 1)
            elif self._rests_s <= 0:
                self._begin([each for each in self._points if each < point], _SHORT_STEP, point.threads)
            else:
                return None
        self._points = sorted([*(each for each in self._points if each.threads != point.threads), point])
        threads = _next_size(self._points, self._step) or self._rest()
        self._step = min(max(self._step**2, _SHORT_STEP), _LONG_STEP)
        found = f"a call takes {point.wall_s * 1000:,.1f} ms, and {point.cpu:.0%} of a CPU is used"
        return Decision(threads, f"records queue up at {point.rate:,.0f} a second, {found}")

    def _rest(self) -> int:
        """A new size is checked again at once, since a stall may have passed for a limit."""
        threads = max(self._points, key=_worth).threads
        self._rests_s = 0 if threads > self._checked * _SHORT_STEP else _RECHECK_S
        return threads


def _next_size(points: list[_Point], step: float) -> int | None:
    """None if no size promises more than the best that has been measured."""
    best = max(points, key=_worth)
    below, above = [each for each in points if each < best], [each for each in points if each > best]
    guesses = [_knee(below[-1], best, points[-1])] if below else []
    if above:
        guesses.append(_knee(best, above[0], points[-1]))
    elif best.is_busy:
        slope = next((min(_slope(each, best), 1) for each in below[::-1] if best.threads > _APART * each.threads), 1)
        threads = min(math.ceil(best.threads * step**slope), _most_for_cpu(best))
        grown = best._replace(threads=threads, rate=best.rate * (threads / best.threads) ** slope)
        guesses = sorted([*guesses, grown], key=_worth, reverse=True)
    sizes = [each.threads for each in guesses if _worth(each) > _worth(best) * _LEAST_GAIN]
    # With a full CPU, only a smaller pool shows how much of the wall time is a wait for the GIL.
    if not below:
        sizes.insert(0 if _GIL_FULL < best.cpu < _PAST_THE_GIL else 1, max(best.threads // 2, FEWEST_THREADS))
    return next((size for size in sizes if all(size != each.threads for each in points)), None)


def _knee(low: _Point, high: _Point, highest: _Point) -> _Point:
    """Where the rate that rises in proportion from `low` meets the one that falls through the other two."""
    fall = max(-_slope(high, highest), 0) if highest.threads > _APART * high.threads else 1
    knee = high.threads * (high.rate / high.threads / (low.rate / low.threads)) ** (1 / (1 + fall))
    threads = max(min(round(knee), high.threads, _most_for_cpu(low)), low.threads)
    return low._replace(threads=threads, rate=low.rate * min(threads, knee) / low.threads)


def _most_for_cpu(point: _Point) -> int:
    is_bound = point.threads * _CPU_AIM / MOST_THREADS < point.cpu < _PAST_THE_GIL
    return int(point.threads * _CPU_AIM / point.cpu) if is_bound else MOST_THREADS


def _slope(low: _Point, high: _Point) -> float:
    """1 if the rate rises in proportion to the threads, and 0 if it stays."""
    return math.log(high.rate / low.rate, high.threads / low.threads)


def _worth(point: _Point) -> float:
    return point.rate / math.pow(point.threads, _PRICE)
