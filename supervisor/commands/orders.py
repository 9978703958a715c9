"""Carries a plan out from the command line."""

import sys
from collections.abc import Callable

from kafkasup.shared.errors import Trouble
from kafkasup.shared.logs import printable
from kafkasup.supervisor.hosts.desk import Author
from kafkasup.supervisor.hosts.plans import Plan


def carry_out(plan: Plan, reason: str | None, confirm: Callable[[], bool] | None = None) -> None:
    """With `confirm` it first says what would happen. Raises Trouble if any host falls short."""
    if confirm is not None:
        print(*map(printable, plan.lines), sep="\n", flush=True)
        if not confirm():
            raise Trouble("Nothing was changed.")
    outcome = plan.carry_out(Author.here(reason))
    for line in outcome.lines:
        print(printable(line), flush=True)
    for failure in outcome.failures[:-1]:
        print(f"kafkasup: {printable(failure)}", file=sys.stderr)
    if outcome.failures:
        raise Trouble(outcome.failures[-1])
