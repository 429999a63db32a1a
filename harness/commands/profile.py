"""`harness profile`: a first and a warm split of each variant under torch.profiler."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import disk
from harness.commands.report import publish
from harness.commands.results import Result
from harness.commands.run import default_out, devices_for, tell_of_no_gpu
from harness.dataset import Dataset
from harness.errors import InputError, Status, tell
from harness.plan import make_plan
from harness.profiling import trace
from harness.reporting import write_profile
from harness.running.local import run_here, slots_on
from harness.running.slot import Slot
from harness.schema import Config
from harness.store import profiles
from harness.store.fingerprint import differences
from harness.store.folder import RunFolder
from harness.store.profiles import Profile, VariantProfile

# By the first fold's third turn, a graph that is worth it has been captured and replayed.
_WARM_CALL = 6


def profile(config: Config) -> Result:
    if config.launcher != "local":
        raise InputError("A profile runs on this node. Give launcher=local, under srun if need be.")
    devices = devices_for(config)
    folder = RunFolder(Path(config.out or default_out(config)).expanduser())
    folder.check_usable()
    if devices[0].gpu is None:
        tell_of_no_gpu(config)
    plan = make_plan(config, on_gpu=devices[0].gpu is not None)
    experiment = plan.experiment
    if folder.has_experiment() and (found := differences(folder.experiment(), experiment)):
        raise InputError(
            f"{folder.path} is another experiment; it differs in {'; '.join(found)}. "
            "Give its overrides, or a new out=."
        )
    text = ""
    with folder.writing():
        home = RunFolder(folder.path / profiles.FOLDER)
        job = _ProfileVariants(Profile(experiment, "", {}), home.path.absolute() / "traces")
        with slots_on(devices, plan.setups, home, config) as slots:
            run_here("Profiling", job, experiment.datasets, slots, home)
        if job.profile.datasets:
            folder.save_profile(job.profile)
            text = write_profile(job.profile, home.path)
            if folder.has_experiment():
                publish(folder)
            tell(f"\nThe profile is in {home.path}. ui.perfetto.dev opens its traces.\n")
    complete = len(job.profile.datasets) == len(experiment.datasets)
    return Result(text, Status.PASSED if complete else Status.INCOMPLETE, home.path)


@dataclass
class _ProfileVariants:
    profile: Profile
    traces: Path

    def __call__(self, slot: Slot, dataset: Dataset, advance: Callable[[], None]) -> None:
        self.traces.mkdir(parents=True, exist_ok=True)
        limit, found = slot.limits.split_s, {}
        for worker in list(slot.workers):
            first, warm = (
                self.traces / f"{disk.slug(dataset.name)}.{worker.setup.name}.{call}.json.gz"
                for call in ("first", "warm")
            )
            worker.call("open", dataset, limit_s=limit)
            for call in range(_WARM_CALL + 1):
                position = call % len(dataset.splits)
                if path := {0: first, _WARM_CALL: warm}.get(call):
                    worker.call("profile", position, path, limit_s=limit)
                else:
                    worker.call("run_split", position, limit_s=limit)
            worker.call("close", limit_s=limit)
            found[worker.setup.name] = VariantProfile(trace.summed(first), trace.summed(warm))
            self.profile.device = worker.description.device
        self.profile.datasets[dataset.name] = found
        for _ in dataset.splits:
            advance()
