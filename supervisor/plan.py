"""Settles how many workers run and where, from the settings and this host."""

from loguru import logger

from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.settings import Settings
from kafkasup.supervisor import topology
from kafkasup.supervisor.placement import auto_procs, place


def plan_workers(settings: Settings) -> list[list[int] | None]:
    """For each slot its CPUs, or None if it is not pinned."""
    allowed = topology.allowed_cpus()
    if outside := sorted(set(settings.cpus) - set(allowed)):
        raise Misconfigured(
            f"cpus names {format_ranges(outside)}, but this process may use only {format_ranges(allowed)}."
        )
    cpus = list(settings.cpus) or allowed
    procs = auto_procs(len(cpus), topology.cpu_quota()) if settings.procs == "auto" else settings.procs
    if settings.pin and not topology.CAN_PIN:
        logger.warning("This system cannot pin processes to CPUs. That is fine for development.")
    if not (settings.pin and topology.CAN_PIN):
        return [None] * procs
    if procs > len(cpus):
        logger.warning("There are more workers ({}) than CPUs ({}), so they share CPUs, round robin.", procs, len(cpus))
    return list(place(topology.describe_cpus(cpus), procs))


def format_ranges(numbers: list[int]) -> str:
    """Ascending numbers in the kernel's notation, such as `0-3,8`."""
    present = set(numbers)
    firsts = [n for n in numbers if n - 1 not in present]
    lasts = [n for n in numbers if n + 1 not in present]
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))
