"""Settles how many workers run and where, from the settings and this host."""

from dataclasses import replace

from loguru import logger

from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.settings import Settings
from kafkasup.supervisor import topology
from kafkasup.supervisor.placement import auto_procs, place


def plan_sets(settings: Settings) -> list[Settings]:
    """The settings of each set's workers, with their number as `procs`. With no sets, there is one entry."""
    total = (
        auto_procs(len(_usable_cpus(settings)), topology.cpu_quota()) if settings.procs == "auto" else settings.procs
    )
    if not settings.sets:
        return [replace(settings, procs=total)]
    counts = {each.name: each.values.get("procs", "auto") for each in settings.sets}
    sharing = [name for name, count in counts.items() if count == "auto"]
    left = total - sum(count for count in counts.values() if count != "auto")
    counts |= {name: max((left + len(sharing) - 1 - n) // len(sharing), 1) for n, name in enumerate(sharing)}
    if settings.procs not in ("auto", sum(counts.values())):
        raise Misconfigured(f"procs is {total}, but the sets come to {sum(counts.values())} workers. Leave it on auto.")
    return [replace(settings.of_set(each), procs=counts[each.name]) for each in settings.sets]


def plan_cpus(settings: Settings, procs: int) -> list[list[int] | None]:
    """For each slot its CPUs, or None if it is not pinned."""
    cpus = _usable_cpus(settings)
    if settings.pin and not topology.CAN_PIN:
        logger.warning("This system cannot pin processes to CPUs. That is fine for development.")
    if not (settings.pin and topology.CAN_PIN):
        return [None] * procs
    if procs > len(cpus):
        logger.warning("There are more workers ({}) than CPUs ({}), so they share CPUs, round robin.", procs, len(cpus))
    return list(place(topology.describe_cpus(cpus), procs))


def _usable_cpus(settings: Settings) -> list[int]:
    allowed = topology.allowed_cpus()
    if outside := sorted(set(settings.cpus) - set(allowed)):
        raise Misconfigured(
            f"cpus names {format_ranges(outside)}, but this process may use only {format_ranges(allowed)}."
        )
    return list(settings.cpus) or allowed


def format_ranges(numbers: list[int]) -> str:
    """Ascending numbers in the kernel's notation, such as `0-3,8`."""
    present = set(numbers)
    firsts = [n for n in numbers if n - 1 not in present]
    lasts = [n for n in numbers if n + 1 not in present]
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))
