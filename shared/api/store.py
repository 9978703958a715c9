"""How a handler's effects and the note that they were made share one transaction."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kafkasup.shared.api.record import Record

if TYPE_CHECKING:
    from kafkasup.shared.sql.database import Database


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """One worker's hold on one partition."""

    group: str
    topic: str
    partition: int
    topic_id: int
    """Differs for a topic that was made again, whose offsets mean other records. Below 2**63.

    Its lowest 32 bits are 0 while the cluster gives topics no ids. Getting one is no change of topic.
    """
    token: int | None
    """Drawn afresh by each new owner. Below 2**63. None in `kafkasup dlq replay`, which owns nothing."""


class Fenced(Exception):
    """Another owner has claimed the partition. The record is not charged an attempt."""

    __module__ = "kafkasup.stores"


class Store(ABC):
    """One instance serves all threads of a worker."""

    keeps_offsets = False
    """True if `claim` says where to start. Its handler then runs in partition order."""

    _database: "Database | None" = None
    """That of the stores that come with kafkasup. Only they can save outputs, or serve an async handler."""

    @abstractmethod
    def claim(self, assignment: Assignment) -> int | None:
        """Store the token, so that `mark` refuses every other. Return the stored offset to start at, if any.

        A consumer waits for this call, so raise rather than block for long. It is called again.
        """

    def move(self, assignment: Assignment, offset: int) -> None:
        """With `keeps_offsets`: replace the stored offset, as after a seek. Raise Fenced if the token is another."""
        raise NotImplementedError("A store that keeps offsets must have a move method.")

    @abstractmethod
    def transaction(self) -> AbstractContextManager[Any]:
        """Gives what the handler gets as `context.connection`. Commits at its end, or rolls back and raises."""

    @abstractmethod
    def mark(self, connection: Any, assignment: Assignment, records: Sequence[Record]) -> Sequence[Record]:
        """Inside the transaction, before the handler: note these as done, and return those that were not yet.

        Raise Fenced if the stored token is another, unless the assignment has none.
        """

    def close(self) -> None:  # noqa: B027
        """The calling thread is done with the store for now."""
