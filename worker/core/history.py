"""One record that has failed, or was running when a process died. docs/explanations/failures.md has its rule."""

import math

from kafkasup.shared.api.retry import LONGEST_WAIT_S
from kafkasup.worker.core.attempts import MOST_ALONE_S, MOST_ATTEMPTS, Attempts
from kafkasup.worker.core.failure import Failure, Fault
from kafkasup.worker.core.handler_state import HandlerState
from kafkasup.worker.core.suspects import Suspect

_ALONE_S = 3600
"""For how long a record may meet transient errors while others succeed."""
_MOST_FOR_A_SUCCESS_S = 600
"""What one success adds to that. The first after a long outage must not make up the hour."""
_HELD_S = 5
"""A record that is out of attempts waits this long for the allowance, before it is tried once more."""


class History:
    """Between two attempts it waits until `not_before`. Or it has a `failure`, and is held or given up.

    A held record has failed `attempts` times and may still be good. `review` decides when it goes on.
    """

    def __init__(
        self,
        suspect: Suspect | None = None,
        death: Failure | None = None,
        attempts: Attempts | None = None,
        not_before: float = 0.0,
    ) -> None:
        """From what earlier owners knew. `death` is what a suspect is charged with."""
        known = attempts or Attempts(0, 0, 0)
        self.suspect, self._death, self.not_before = suspect, death, not_before
        self.fault = Fault.NOBODY if known.was_asked_for else Fault.UNKNOWN
        self.error, self.words, self.failed_attempt = "", "", 0
        """Of its last failure: whose fault that was, its name, the start of its message and its number."""
        self.failure: Failure | None = None
        self.is_given_up = self.is_swept = False
        """The second if that is because an operator has said to dead-letter all that fails."""
        self.has_permit = False
        """To be tried once although calls are slowed."""
        self.failed_writes = 0
        """Of its dead letter."""
        self.sends_alone = False
        """The broker has refused outputs, and one of them was this record's. Its attempts now wait for their answer."""
        self._raised, self._excused = known.failed, known.excused
        """How many attempts raised, and how many do not count, such as those that met a transient error."""
        self._alone_s, self._counted_at = float(known.alone_s), math.inf
        """For how long it has met transient errors while other records succeeded, and when that was last added to."""
        self._first_failed_at, self._last_failed_at = math.inf, 0.0
        self._is_inherited = death is not None or attempts is not None
        self._follows_one_given_up = False
        self._is_deadly = False
        """Running it again would cost the process."""

    def for_a_piece(self) -> "History":
        """Of a batch that was running at a death."""
        piece = History(self.suspect)
        return piece.send_alone() if self.sends_alone else piece

    def send_alone(self) -> "History":
        self.sends_alone = True
        return self

    def follow_one_given_up(self) -> None:
        self._follows_one_given_up = True

    def give_up(self, failure: Failure | None = None, *, is_swept: bool = False) -> "History":
        """By default for its last failure, or else for the death that it is charged with."""
        self.failure, self.is_given_up, self.is_swept = failure or self.failure or self._death, True, is_swept
        return self

    def letter_failed(self) -> int:
        self.failed_writes += 1
        return self.failed_writes

    def started(self) -> None:
        self.has_permit = False

    def as_stored(self, offset: int, next_at_ms: int) -> Attempts:
        beyond = max(self._raised - MOST_ATTEMPTS, 0)
        excused, alone_s = min(max(self._excused - beyond, 0), MOST_ATTEMPTS), int(min(self._alone_s, MOST_ALONE_S))
        return Attempts(offset, self._raised - beyond, next_at_ms, self.fault is Fault.NOBODY, excused, alone_s)

    def take_up(self, handler: HandlerState, now: float) -> tuple[int, Failure | None]:
        """As it first comes up here: how many attempts it has had, and a death that has counted as one of them."""
        if not self._is_inherited:
            return 0, None
        rules, is_asked, self._is_inherited = handler.rules, self.fault is Fault.NOBODY, False
        # The other host's clock may be wrong, and the setting may have been lowered.
        self.not_before = min(self.not_before, now + (LONGEST_WAIT_S if is_asked else rules.retry_backoff_max))
        charges = self.suspect.charges if self.suspect else 0
        death, self.failed_attempt = self._death if charges else None, self._raised + charges
        if death is None:
            self.error = "" if not self._raised else "Retry" if is_asked else "an exception"
        else:
            self.error, self.words, self.fault = death.name, "", Fault.UNKNOWN
            if rules.is_out_of_attempts(charges):
                self.failure, self._is_deadly = death, True
                self._count(death, handler, None, now)
            else:
                self.not_before = max(self.not_before, now + handler.wait_s(self.failed_attempt))
        return self.failed_attempt, death

    def failed(
        self, failure: Failure, attempt: int, handler: HandlerState, thread: int, now: float, *, is_swept: bool
    ) -> None:
        """It is then given up, held, or due again at `not_before`."""
        rules, was_undecided, is_held = handler.rules, self.fault is Fault.UNKNOWN, False
        self._raised, self._is_deadly, self.is_swept = self._raised + 1, False, is_swept
        self.fault, self.error, self.failed_attempt = failure.fault, failure.name, attempt
        self.words = failure.message[:200]
        if failure.fault is Fault.NOBODY:
            handler.breaker.forget(self)
            self._first_failed_at = math.inf
            if was_undecided and attempt > rules.attempts + self._excused:
                self._excused = attempt - 1  # It has got this far only because the others looked like an outage.
            self._excused += attempt <= rules.free_retries
            self.is_given_up = attempt > rules.free_retries and self._is_out_of_attempts(handler)
        elif is_swept or (failure.fault is Fault.RECORD and rules.may_give_up):
            self.is_given_up = True
        elif not handler.looks_for_outages:
            self.is_given_up = self._is_out_of_attempts(handler)
        else:
            is_held = self._weigh(failure, handler, thread, now)
        wait_s = handler.wait_s(attempt, failure.wait_s)
        if is_held and failure.fault is not Fault.SERVICE:
            wait_s = max(wait_s, min(_HELD_S, rules.retry_backoff_max))
        self.not_before = now + wait_s
        self.failure = failure if is_held or self.is_given_up else None

    def review(self, handler: HandlerState, now: float) -> bool:
        """For one that is held. Returns whether it goes on: given up, or to be tried again."""
        breaker = handler.breaker
        is_undecided, has_outlived = self.fault is not Fault.SERVICE, breaker.recovered_at >= self._last_failed_at
        # The successes that make a failure rare may be the first after an outage. So the others run again first.
        if is_undecided and not has_outlived and self._may_be_given_up(handler, now, if_rare=self._is_deadly):
            self.is_given_up = True
            return True
        is_due = (now >= self.not_before and not breaker.is_slowed) or (is_undecided and self._is_rare(handler))
        if has_outlived:
            self.suspect = self.suspect and self.suspect._replace(charges=0)
        elif self._is_deadly or not (is_due or breaker.take_probe(now)):
            return False
        self.failure, self.not_before, self.has_permit = None, 0.0, breaker.is_slowed
        return True

    def is_long_undecided(self, now: float) -> bool:
        return self.fault is not Fault.SERVICE and now > self._last_failed_at + 1

    def _weigh(self, failure: Failure, handler: HandlerState, thread: int, now: float) -> bool:
        """For an error that may be an outage's. Returns whether it is held, unless it is given up."""
        rules, is_transient = handler.rules, failure.fault is Fault.SERVICE
        self._excused += is_transient
        if self._count(failure, handler, thread, now):  # So this is never its last attempt.
            self._excused = max(self._excused, self.failed_attempt + 1 - rules.attempts)
            return False
        if not is_transient:
            is_out = self._is_out_of_attempts(handler)
            self.is_given_up = is_out and self._may_be_given_up(handler, now, if_rare=True)
            return is_out
        if failure.is_certain or self._counted_at > now:
            self._counted_at = now
        elif handler.breaker.last_success_began > self._counted_at:
            self._alone_s += min(now - self._counted_at, _MOST_FOR_A_SUCCESS_S)
            self._counted_at, self.is_given_up = now, rules.may_give_up and self._alone_s >= _ALONE_S
        return self.failed_attempt >= rules.attempts

    def _count(self, failure: Failure, handler: HandlerState, thread: int | None, now: float) -> bool:
        self._first_failed_at, self._last_failed_at = min(self._first_failed_at, now), now
        return handler.failed(self, failure, thread, now)

    def _is_out_of_attempts(self, handler: HandlerState) -> bool:
        return handler.rules.is_out_of_attempts(self.failed_attempt - self._excused)

    def _is_rare(self, handler: HandlerState) -> bool:
        """Those that wait behind a failing record are not counted. So two in a row of one lane are never rare."""
        return not self._follows_one_given_up and handler.breaker.is_rare(self._first_failed_at)

    def _may_be_given_up(self, handler: HandlerState, now: float, *, if_rare: bool) -> bool:
        """If so, that has been paid for."""
        if if_rare and self._is_rare(handler):
            handler.breaker.spend_credit()
            return True
        return handler.take_allowance(now)
