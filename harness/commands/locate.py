"""`harness locate`: the first torch module whose output differs, on each table's first split."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from harness import disk
from harness.commands.results import Result
from harness.commands.run import default_out, devices_for
from harness.dataset import Dataset
from harness.errors import InputError, Status, tell
from harness.plan import make_plan
from harness.profiling.probes import Divergence, Probe, divergence
from harness.reporting import located, wording
from harness.running.local import run_here, slots_on
from harness.running.process import Worker
from harness.running.slot import Slot
from harness.schema import Config
from harness.store.folder import RunFolder
from harness.store.profiles import FOLDER


def locate(config: Config) -> Result:
    if config.launcher != "local" or not config.candidates:
        raise InputError("`harness locate` needs launcher=local, and a variant in candidates=.")
    devices = devices_for(config)
    folder = RunFolder(Path(config.out or default_out(config)).expanduser())
    folder.check_usable()
    plan = make_plan(dataclasses.replace(config, max_splits=1), devices[0].gpu is not None)
    experiment, job = plan.experiment, _ProbeVariants()
    with folder.writing():
        home = RunFolder(folder.path / FOLDER)
        with slots_on(devices, plan.setups, home, config) as slots:
            run_here("Probing", job, experiment.datasets, slots, home)
        weights = map(experiment.weights_of, experiment.variants)
        conditions = wording.conditions_of([job.device], experiment.data, weights)
        found = {d.name: job.found[d.name] for d in experiment.datasets if d.name in job.found}
        text = located.report(found, experiment.baseline, conditions)
        disk.write_text(home.path / "locate.md", text)
    tell(f"\nThis is also in {home.path / 'locate.md'}.\n")
    is_complete = len(found) == len(experiment.datasets)
    return Result(text, Status.PASSED if is_complete else Status.INCOMPLETE, home.path)


class _ProbeVariants:
    def __init__(self) -> None:
        self.found: dict[str, dict[str, Divergence]] = {}
        self.device = ""

    def __call__(self, slot: Slot, dataset: Dataset, advance: Callable[[], None]) -> None:
        limit = slot.limits.split_s

        def probes(worker: Worker) -> list[Probe]:
            worker.call("open", dataset, limit_s=limit)
            found: list[Probe] = worker.call("probe", 0, limit_s=limit)
            worker.call("close", limit_s=limit)
            if not found:
                raise InputError(
                    f"{worker.setup.name} called no torch module, so there is none to locate. "
                    "`harness run` says how far its predictions moved."
                )
            return found

        baseline, *candidates = slot.workers
        twice = probes(baseline), probes(baseline)  # Unwritten memory differs by itself.
        self.found[dataset.name] = {x.setup.name: divergence(*twice, probes(x)) for x in candidates}
        self.device = baseline.description.device
        advance()
