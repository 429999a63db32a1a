"""Times a plan's datasets into a run folder, replicate after replicate."""

import dataclasses

from harness.dataset import Dataset
from harness.plan import Plan
from harness.running.devices import Device
from harness.running.jobs import TimeVariants
from harness.running.local import run_here, slots_on
from harness.running.slot import Slot
from harness.schema import AUTO, Config
from harness.scores.timing import next_look, replicates_due
from harness.store.folder import RunFolder
from harness.store.loading import load_run


def time_replicates(
    job: TimeVariants, plan: Plan, config: Config, devices: list[Device], launch_id: str
) -> None:
    """With no devices, Slurm does the work. A replicate that is left with a gap ends it."""
    folder, done, due = job.folder, 0, 1
    with slots_on(devices, plan.setups, folder, config) as slots:
        while done < due:
            job = dataclasses.replace(job, replicate=done)
            goal = next_look(done) if config.replicates == AUTO else int(config.replicates)
            for slot in slots:
                slot.open(goal - done)
            if wanted := _lacking(job, plan):
                _time(job, wanted, slots, plan, config, launch_id)
                if _lacking(job, plan):
                    return
            done += 1
            due = replicates_due(load_run(folder)) if config.replicates == AUTO else goal


def work_left(job: TimeVariants, plan: Plan, config: Config) -> int:
    """In timings of one dataset. With `auto`, those of the first replicate."""
    count = 1 if config.replicates == AUTO else int(config.replicates)
    return sum(len(_lacking(dataclasses.replace(job, replicate=n), plan)) for n in range(count))


def _lacking(job: TimeVariants, plan: Plan) -> list[Dataset]:
    results = job.folder.replicate(job.replicate).results(plan.experiment)
    return [dataset for dataset in plan.experiment.datasets if dataset.name not in results]


def _time(
    job: TimeVariants,
    datasets: list[Dataset],
    slots: list[Slot],
    plan: Plan,
    config: Config,
    launch_id: str,
) -> None:
    if slots:
        title = "Timing" if config.replicates == 1 else f"Replicate {job.replicate + 1}"
        run_here(title, job, datasets, slots, job.folder)
    else:
        from harness.running.slurm import DatasetJob, run_on_slurm

        job = dataclasses.replace(job, folder=RunFolder(job.folder.path.absolute()))
        bare = dataclasses.replace(config, variants={})  # It is stored, and a URL may hold a token.
        run_on_slurm(DatasetJob(job, plan.setups, bare, launch_id), datasets)
