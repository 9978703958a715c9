"""Where work on a newly assigned partition starts. Pure."""

from dataclasses import dataclass

from kafkasup.worker.progress import Progress


@dataclass(frozen=True)
class Start:
    progress: Progress | None
    """None when the position is gone and auto.offset.reset forbids choosing another."""
    reset: str = ""
    """Why the stored position could not be used, and what that costs."""


def starting_point(stored: Progress | None, *, first: int, end: int, policy: str, remade: bool = False) -> Start:
    """`first` and `end` bound the log."""
    if stored is not None and not remade and first <= stored.commit_point <= end:
        # Finished offsets past the end belong to records that are gone. New ones will reuse them.
        return Start(stored if stored.frontier <= end else Progress(stored.commit_point))

    target = end if policy == "latest" and not remade else first
    progress, skipped = Progress(target), target - first
    if remade:
        cause = "its topic was deleted and made again"
    elif stored is None:
        cause = "the group has no offset for it"
        if not skipped and policy != "error":
            return Start(progress)
    elif stored.commit_point < first:
        cause = f"offset {stored.commit_point} has aged out, and the log starts at {first}"
        skipped = target - stored.commit_point
        if stored.frontier <= end:
            progress = progress.merged(stored)
    else:
        cause = f"offset {stored.commit_point} is past the end of the log, {end}"
    if policy == "error":
        return Start(None, cause)
    return Start(progress, f"{cause}; {skipped} offsets skipped")
