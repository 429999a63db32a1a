"""Deals whole physical cores to GPUs, by Linux's account of the node."""

import os
from collections import defaultdict
from pathlib import Path

SYSTEM = Path("/sys")

Core = tuple[int, ...]
"""The hardware threads of one physical core."""


def usable() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def physical() -> list[Core]:
    allowed, folder = set(usable()), SYSTEM / "devices/system/cpu"
    siblings = (_listed(folder / f"cpu{n}/topology/thread_siblings_list") | {n} for n in allowed)
    return sorted({tuple(sorted(threads & allowed)) for threads in siblings})


def near(bus_id: str) -> set[int]:
    """The threads on a GPU's own socket. nvidia-smi spells its PCI domain with eight digits."""
    return _listed(SYSTEM / "bus/pci/devices" / bus_id[-12:].lower() / "local_cpulist")


def shares(wanted: list[set[int]]) -> list[tuple[int, ...]]:
    """Equally many cores for each, from the threads that it wants where those suffice."""
    free = physical()
    if len(free) < len(wanted):
        return [free[index % len(free)] for index in range(len(wanted))]
    rivals: dict[tuple[Core, ...], list[int]] = defaultdict(list)
    for index, threads in enumerate(wanted):
        rivals[tuple(core for core in free if core[0] in threads)].append(index)
    fair = [len(cores) // len(slots) for cores, slots in rivals.items() if len(cores) >= len(slots)]
    each = min([len(free) // len(wanted), *fair])
    dealt: list[list[Core]] = [[] for _ in wanted]
    for only_near in (True, False):
        for own, threads in zip(dealt, wanted, strict=True):
            offered = [core for core in free if core[0] in threads or not only_near]
            own += offered[: each - len(own)]
            free = [core for core in free if core not in own]
    return [tuple(sorted(thread for core in own for thread in core)) for own in dealt]


def _listed(path: Path) -> set[int]:
    """Reads a list such as `0-3,8`."""
    try:
        spans = [[*map(int, part.split("-"))] for part in path.read_text().split(",")]
    except (OSError, ValueError):
        return set()
    return {number for span in spans for number in range(span[0], span[-1] + 1)}
