"""The slots that tasks run in: a GPU, or none, and a share of the CPU cores."""

import os
import subprocess
from dataclasses import dataclass

from harness.errors import InputError

_IDLE_MEMORY_MIB = 1024
_IDLE_UTILISATION = 10


@dataclass(frozen=True)
class Device:
    name: str
    gpu: str | None
    """Its entry in CUDA_VISIBLE_DEVICES."""
    cores: tuple[int, ...]
    """Shared by all variants of the slot, so that none gets a faster or quieter core."""


def visible_gpus() -> list[str]:
    present = [row[0] for row in nvidia_smi("--query-gpu=index")]
    inherited = os.environ.get("CUDA_VISIBLE_DEVICES")
    if inherited is None or not present:
        return present
    visible = []
    for entry in map(str.strip, inherited.split(",")):
        if entry not in present and not entry.startswith(("GPU-", "MIG-")):
            break  # As in CUDA, the list ends at its first invalid entry.
        visible.append(entry)
    return visible


def choose_devices(gpus: list[int] | None, cpu_workers: int) -> list[Device]:
    visible = visible_gpus() if gpus != [] else []
    for position in gpus or ():
        if not 0 <= position < len(visible):
            raise InputError(
                f"gpus={gpus}, but {len(visible)} GPU(s) are visible. Count from 0 within "
                "CUDA_VISIBLE_DEVICES, or give gpus=[] to run on the CPU."
            )
    chosen = visible if gpus is None else [visible[position] for position in gpus]
    if not chosen:
        return cpu_devices(cpu_workers)
    shares = _core_shares(len(chosen))
    return [Device(f"GPU {gpu}", gpu, cores) for gpu, cores in zip(chosen, shares, strict=True)]


def cpu_devices(count: int) -> list[Device]:
    return [Device(f"CPU {index}", None, cores) for index, cores in enumerate(_core_shares(count))]


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def other_use(device: Device, own_workers: int) -> str | None:
    """Counts processes and does not match their ids, which a container renumbers."""
    if device.gpu is None:
        return None
    processes = nvidia_smi("--query-compute-apps=pid", f"--id={device.gpu}")
    busy = len(processes) > own_workers
    if not own_workers:  # A container may hide the others altogether, but not what they take.
        for row in nvidia_smi("--query-gpu=memory.used,utilization.gpu", f"--id={device.gpu}"):
            memory, load = (int(value) if value.isdigit() else 0 for value in row)
            busy |= memory > _IDLE_MEMORY_MIB or load > _IDLE_UTILISATION
    if busy:
        return f"Another process was using {device.name}, so its timings may be wrong."
    return None


def nvidia_smi(*query: str) -> list[list[str]]:
    command = ["nvidia-smi", *query, "--format=csv,noheader,nounits"]
    try:
        output = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return [
        [cell.strip() for cell in line.split(",")] for line in output.stdout.splitlines() if line
    ]


def _core_shares(count: int) -> list[tuple[int, ...]]:
    cores = usable_cores()
    each = max(len(cores) // count, 1)
    return [tuple(cores[(i * each + j) % len(cores)] for j in range(each)) for i in range(count)]
