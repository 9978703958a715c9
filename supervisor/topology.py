"""Reads which CPUs this process may use, how they share cores and memory, and its CPU quota."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil

from kafkasup.shared.kinds import parse_ranges

CAN_PIN = hasattr(psutil.Process, "cpu_affinity")


@dataclass(frozen=True)
class Cpu:
    id: int
    core: int
    """The lowest CPU id on the same physical core."""
    node: int


def allowed_cpus() -> list[int]:
    """Affinity, which already reflects a cpuset."""
    return sorted(psutil.Process().cpu_affinity() or ()) if CAN_PIN else list(range(os.cpu_count() or 1))


def describe_cpus(ids: Iterable[int], root: Path = Path("/")) -> list[Cpu]:
    """Where sysfs is hidden, as in some sandboxes, each CPU counts as a core on node 0."""
    cpus = []
    for number in ids:
        folder = root / f"sys/devices/system/cpu/cpu{number}"
        siblings = _text(folder / "topology/thread_siblings_list")
        node = next((int(path.name.removeprefix("node")) for path in folder.glob("node[0-9]*")), 0)
        cpus.append(Cpu(number, parse_ranges(siblings)[0] if siblings else number, node))
    return cpus


def cpu_quota(root: Path = Path("/")) -> float | None:
    """In CPUs: the tightest quota on this process's cgroup and those above it, in cgroup v2 or v1."""
    quotas = []
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / ("cpu" if controllers else "") / group
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            quota, _, period = " ".join(_text(folder / name) for name in names).partition(" ")
            if quota.isdecimal():  # No limit is spelled max in v2, and -1 in v1.
                quotas.append(int(quota) / int(period))
    return min(quotas, default=None)


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
