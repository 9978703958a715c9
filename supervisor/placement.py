"""Which CPUs each worker gets. Pure."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from kafkasup.supervisor.topology import Cpu

T = TypeVar("T")


def auto_procs(cpus: int, quota: float | None) -> int:
    return cpus if quota is None else min(cpus, math.ceil(quota))


def place(cpus: Sequence[Cpu], workers: int) -> list[list[int]]:
    """Disjoint shares, each within one NUMA node, of whole cores for as long as there are enough.

    With more workers than CPUs, each gets one, round robin, going over the cores before their siblings.
    """
    cores = _grouped(sorted(cpus, key=lambda cpu: cpu.id), lambda cpu: cpu.core)
    if workers > len(cpus):
        order = [core[rank].id for rank in range(max(map(len, cores))) for core in cores if rank < len(core)]
        return [[order[slot % len(order)]] for slot in range(workers)]
    shares: list[list[Cpu]] = []
    if workers > len(cores):
        for core, count in zip(cores, _apportion(workers, [len(core) for core in cores]), strict=True):
            shares += _split(core, count)
    else:
        nodes = _grouped(cores, lambda core: core[0].node)
        for node, count in zip(nodes, _apportion(workers, [len(node) for node in nodes]), strict=True):
            shares += [[cpu for core in part for cpu in core] for part in _split(node, count)]
    return [sorted(cpu.id for cpu in share) for share in shares]


def _grouped(items: Sequence[T], key: Callable[[T], int]) -> list[list[T]]:
    groups: dict[int, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _apportion(workers: int, sizes: list[int]) -> list[int]:
    """Each bin gets a worker before any gets a second. The rest go where a share would be largest."""
    counts = [0] * len(sizes)
    for _ in range(workers):
        counts[max(range(len(sizes)), key=lambda n: (counts[n] == 0, sizes[n] / (counts[n] + 1)))] += 1
    return counts


def _split(items: list[T], parts: int) -> list[list[T]]:
    return [items[len(items) * n // parts : len(items) * (n + 1) // parts] for n in range(parts)]
