"""The slots that tasks run in: a GPU, or none, and a share of the CPU cores."""

import os
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError, tell
from harness.running import cores

_CUDA_13_DRIVER = 580
# With NVIDIA's forward-compatible libraries, an older driver will do.
_COMPATIBILITY = Path("/usr/local/cuda/compat")
_IDLE_MEMORY_MIB = 1024
_IDLE_UTILISATION = 10


class DriverError(InputError):
    def __init__(self, words: str) -> None:
        super().__init__(
            f"nvidia-smi failed: {words} Mend the driver, or give gpus=[] for the CPU."
        )
        self.words = words


@dataclass(frozen=True)
class Device:
    name: str
    gpu: str | None
    """Its entry in CUDA_VISIBLE_DEVICES."""
    cores: tuple[int, ...]
    """Shared by all variants of the slot, so that none gets a faster or quieter core."""


def visible_gpus() -> list[str]:
    if (inherited := os.environ.get("CUDA_VISIBLE_DEVICES")) == "":
        return []
    present = [row[0] for row in nvidia_smi("--query-gpu=index")]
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
    shares = cores.shares([_cores_near(gpu) for gpu in chosen])
    if len(set(shares)) < len(shares):
        tell(
            "There are more GPUs than physical cores, so they slow each other. Give fewer in gpus=."
        )
    return [Device(f"GPU {gpu}", gpu, own) for gpu, own in zip(chosen, shares, strict=True)]


def check_driver(torch_needs: Iterable[str]) -> None:
    """`torch_needs` are torch's requirements, which say what CUDA it was built for."""
    needs = " ".join(torch_needs)
    if not re.search(r"nvidia-[\w-]+-cu13|cuda-(?:toolkit|bindings)\S*?[=>]=13", needs):
        return
    driver = next(iter(nvidia_smi("--query-gpu=driver_version")), [""])[0]
    major = driver.partition(".")[0]
    has_compatibility = "compat" in os.environ.get("LD_LIBRARY_PATH", "") or _COMPATIBILITY.exists()
    if major.isdecimal() and int(major) < _CUDA_13_DRIVER and not has_compatibility:
        raise InputError(
            f"This torch is built for CUDA 13, which needs driver {_CUDA_13_DRIVER} or later, and "
            f"this node has {driver}. Update the driver, or install a build for CUDA 12, "
            "such as torch==2.11.0+cu128 from PyTorch's own package index."
        )


def cpu_devices(count: int) -> list[Device]:
    shares = cores.shares([set()] * count)
    return [Device(f"CPU {index}", None, own) for index, own in enumerate(shares)]


def other_use(device: Device, own_workers: int) -> str | None:
    if device.gpu is None:
        return None
    try:
        if not _is_shared(device.gpu, own_workers):
            return None
    except DriverError as error:
        return f"Whether another process used {device.name} is not known: {error.words}"
    return f"Another process was using {device.name}, so its timings may be wrong."


def _is_shared(gpu: str, own_workers: int) -> bool:
    """Counts processes and does not match their ids, which a container renumbers."""
    busy = len(nvidia_smi("--query-compute-apps=pid", f"--id={gpu}")) > own_workers
    if not own_workers:  # A container may hide the others altogether, but not what they take.
        for row in nvidia_smi("--query-gpu=memory.used,utilization.gpu", f"--id={gpu}"):
            memory, load = (int(value) if value.isdigit() else 0 for value in row)
            busy |= memory > _IDLE_MEMORY_MIB or load > _IDLE_UTILISATION
    return busy


def nvidia_smi(*query: str) -> list[list[str]]:
    """Empty where the tool is not installed. One that fails must not pass for no GPU."""
    command = ["nvidia-smi", *query, "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    except FileNotFoundError:
        return []
    except (OSError, subprocess.TimeoutExpired) as error:
        raise DriverError(str(error)) from None
    if done.returncode:
        raise DriverError(" ".join(f"{done.stdout} {done.stderr}".split()) or "it said nothing")
    return [[cell.strip() for cell in line.split(",")] for line in done.stdout.splitlines() if line]


def _cores_near(gpu: str) -> set[int]:
    try:
        return cores.near(nvidia_smi("--query-gpu=pci.bus_id", f"--id={gpu}")[0][0])
    except (DriverError, IndexError):  # It does not answer for a MIG slice.
        return set()
