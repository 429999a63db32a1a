"""Runs datasets on this node."""

import contextlib
from collections.abc import Iterator

from harness.dataset import Dataset
from harness.engine import Setup
from harness.running import cores
from harness.running.devices import Device, cpu_devices
from harness.running.jobs import FitReferences
from harness.running.progress import Progress
from harness.running.queue import Job, Queue
from harness.running.slot import Slot
from harness.schema import Config
from harness.store.folder import RunFolder

_MAX_REFERENCE_WORKERS = 16


@contextlib.contextmanager
def slots_on(
    devices: list[Device], setups: list[Setup], folder: RunFolder, config: Config
) -> Iterator[list[Slot]]:
    logs = folder.path.absolute() / "logs"
    slots = [Slot(device, setups, logs, config.limits) for device in devices]
    try:
        yield slots
    finally:
        for slot in slots:
            slot.close()
            slot.discard_spares()


def run_here(
    title: str, job: Job, datasets: list[Dataset], slots: list[Slot], folder: RunFolder
) -> None:
    with Progress(title, datasets) as progress:
        Queue(slots, job, folder, progress).run(datasets)


def fit_references(datasets: list[Dataset], folder: RunFolder, config: Config) -> None:
    """Only ever called when no split is being timed, since these take every core."""
    wanted = [dataset for dataset in datasets if folder.references(dataset) is None]
    if wanted:
        engine = "harness.models.reference.ReferenceEngine"
        setup = Setup("references", engine, config.cache(), config.model)
        devices = cpu_devices(min(len(cores.physical()), len(wanted), _MAX_REFERENCE_WORKERS))
        with slots_on(devices, [setup], folder, config) as slots:
            run_here("Reference models", FitReferences(folder), wanted, slots, folder)
