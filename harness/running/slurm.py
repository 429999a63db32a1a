"""Hands each dataset to Slurm as one job, through submitit."""

import math
import re
import shlex
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import submitit

from harness import disk
from harness.dataset import Dataset, longest_first
from harness.engine import Setup
from harness.errors import InputError, tell
from harness.processes import child_environment, last_line
from harness.running.devices import choose_devices, cpu_devices
from harness.running.jobs import TimeVariants
from harness.running.local import run_here, slots_on
from harness.running.progress import Progress
from harness.schema import Config
from harness.store.records import Failure

_POLL_S = 2.0
_ATTEMPTS = 2
_FILE_LAG_S = 90.0  # NFS may remember for a minute that a file is not there.
_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")
_NO_LIMIT_MIN = 365 * 24 * 60


@dataclass
class DatasetJob(submitit.helpers.Checkpointable):
    """Being checkpointable has submitit requeue it when pre-empted. It then starts afresh."""

    job: TimeVariants
    setups: list[Setup]
    config: Config
    launch_id: str

    def __call__(self, dataset: Dataset) -> str | None:
        """Returns the message of an input error, which ends the whole run."""
        folder = self.job.folder
        try:
            with folder.writing_as_job():
                superseded = folder.launches()[-1].id != self.launch_id
                if superseded or self.job.has_done(dataset):
                    return None
                devices = (
                    choose_devices([0], 1) if self.config.slurm.gpus_per_task else cpu_devices(1)
                )
                with slots_on(devices, self.setups, folder, self.config) as slots:
                    run_here("Timing", self.job, [dataset], slots, folder)
        except InputError as error:
            return str(error)
        return None


def check_available() -> None:
    if not shutil.which("sbatch") or not shutil.which("srun"):
        raise InputError(
            "launcher=slurm needs sbatch and srun on the path. Use launcher=local here."
        )


def run_on_slurm(work: DatasetJob, datasets: list[Dataset]) -> None:
    by_length = longest_first(datasets)
    with Progress("Timing on Slurm", datasets) as progress:
        for _ in range(_ATTEMPTS):
            if by_length:
                by_length = _submit_and_wait(work, by_length, progress.advance)


def _submit_and_wait(
    work: DatasetJob, datasets: list[Dataset], advance: Callable[[Dataset, int], None]
) -> list[Dataset]:
    """Returns the datasets whose job itself died. A job retries its own workers."""
    try:
        jobs = _executor(work).map_array(work, datasets)
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the jobs: {error} Check the slurm.* keys.") from None
    tell(f"Submitted {len(jobs)} Slurm job(s), from {jobs[0].job_id}.")
    waiting, lost = dict(zip(jobs, datasets, strict=True)), []
    ended_at: dict[Any, float] = {}
    try:
        while waiting:
            time.sleep(_POLL_S)
            for job in _ended(list(waiting)):
                dataset, now = waiting[job], time.monotonic()
                if work.job.has_done(dataset):
                    advance(dataset, len(dataset.splits))
                elif now - ended_at.setdefault(job, now) < _FILE_LAG_S and not _has_failed(job):
                    continue
                elif not _ended_by_itself(job, dataset, work):
                    lost.append(dataset)
                del waiting[job]
    finally:
        for job in waiting:
            job.cancel(check=False)
    return lost


def _ended(jobs: list[Any]) -> list[Any]:
    """Asks squeue: submitit's own test needs accounting, and takes a requeued job for ended."""
    ids = ",".join({job.job_id.partition("_")[0] for job in jobs})
    ask = submitit.helpers.CommandFunction(["squeue", "-rho", "%i", "-j", ids], verbose=False)
    try:
        queued = set(ask().split())
    except submitit.core.utils.FailedJobError as error:
        if "Invalid job id" not in str(error):
            return []  # The controller is busy or away.
        queued = set()
    return [job for job in jobs if job.job_id not in queued]


def _has_failed(job: Any) -> bool:
    """Whether it said so. If it said nothing, its files may yet show up."""
    try:
        return job.paths.result_pickle.exists() and job.result() is not None
    except submitit.core.utils.UncompletedJobError:
        return True


def _ended_by_itself(job: Any, dataset: Dataset, work: DatasetJob) -> bool:
    try:
        refusal = job.result() if job.paths.result_pickle.exists() else False
    except submitit.core.utils.UncompletedJobError:
        refusal = False
    if refusal:
        raise InputError(str(refusal))
    if refusal is None:
        return True
    folder, said = work.job.folder, job.stderr() or ""
    log = f"logs/slurm-{job.job_id}.log"
    disk.write_text(folder.path / log, f"{job.stdout() or ''}\n{said}")
    message = f"Slurm job {job.job_id} ended with no result: {last_line(said)}"
    folder.save_failure(Failure(dataset.name, "", message, log))
    tell(f"{dataset.name}: {message}")
    return False


def _executor(work: DatasetJob) -> Any:
    slurm = work.config.slurm
    # A job that times out is tried again here, so submitit must not do that as well.
    folder = work.config.cache() / "slurm" / work.launch_id
    executor = submitit.SlurmExecutor(folder, max_num_timeout=0)
    # Slurm refuses a job that asks for one thing in two ways, so the user's way stands alone.
    asked = {key.replace("-", "_") for key in slurm.sbatch}
    has_gpus = "gpu" in str(slurm.sbatch.get("gres")) or any(k.startswith("gpus") for k in asked)
    optional = {
        "partition": slurm.partition,
        "gpus_per_node": None if has_gpus else slurm.gpus_per_task,
        "mem": None if asked & {"mem", "mem_per_cpu", "mem_per_gpu"} else f"{slurm.mem_gb}G",
        "cpus_per_task": None if "cpus_per_gpu" in asked else slurm.cpus_per_task,
    }
    # submitit tells a time-out from a pre-emption by this limit, so it must know the true one.
    sbatch = {key: value for key, value in slurm.sbatch.items() if key != "time"}
    executor.update_parameters(
        job_name="harness",
        time=_minutes(slurm.sbatch["time"]) if "time" in slurm.sbatch else slurm.timeout_min,
        array_parallelism=slurm.max_parallel,
        additional_parameters={"requeue": True, **sbatch},
        setup=[f"export PYTHONPATH={shlex.quote(child_environment()['PYTHONPATH'])}"],
        **{name: value for name, value in optional.items() if value},
    )
    return executor


def _minutes(limit: object) -> int:
    """Slurm's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if str(limit).upper() in ("0", "INFINITE", "UNLIMITED"):
        return _NO_LIMIT_MIN
    if (found := _TIME.fullmatch(str(limit))) is None:
        raise InputError(f"slurm.sbatch.time={limit}: give minutes, H:M:S or D-H:M:S.")
    days, first, second, third = (int(part or 0) for part in found.groups())
    if found[1] is None and found[4] is None:
        return math.ceil(first + second / 60)
    return math.ceil(24 * 60 * days + 60 * first + second + third / 60)
