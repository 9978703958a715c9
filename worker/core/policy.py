"""What the core is told once: the settings that concern it, each handler's rules, and how it reaches the world."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random


@dataclass(frozen=True, kw_only=True)
class Policy:
    looks_for_outages: bool = True
    """Otherwise every failure counts, and a record that is out of attempts is given up at once."""
    partition_gap_s: float = 0.0
    """The least time between two starts in one partition."""
    is_fed_in_rounds: bool = False
    """Then records are let in only by `Core.let_in`."""
    is_transactional: bool = False
    """Whether outputs are written together with commits."""
    output_bytes: int = 2**62
    output_wait_s: float = 1.0
    """Handlers are held back while more than that waits for the broker, or anything has waited for longer."""


@dataclass(frozen=True, kw_only=True, slots=True)
class HandlerRules:
    order: str
    attempts: int
    retry_backoff: float
    retry_backoff_max: float
    may_give_up: bool = True
    free_retries: float = math.inf
    """Up to this attempt, a Retry does not count against `attempts`."""
    batch_size: int | None = None
    batch_wait: float = 0.0
    longest_run: int = 1000
    is_for_timers: bool = False
    is_limited: bool = True
    """By the rate limits."""

    def is_out_of_attempts(self, made: float) -> bool:
        return self.may_give_up and made >= self.attempts


@dataclass(frozen=True, kw_only=True)
class Outside:
    """None of these may block, raise or call the core."""

    tell: Callable[[object], None]
    """Gets each event."""
    random: Random
    to_wall: Callable[[float], float]
    """Turns a time into seconds since the epoch, for another host."""
    take_allowance: Callable[[int, float], bool]
    """The host's allowance, by route, for giving up records that may be good."""
    take_rate: Callable[[int, float], bool] | None = None
    """Whether the host's rate limit lets this many records start."""
