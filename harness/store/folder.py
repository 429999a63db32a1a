"""Reads and writes a run folder. A dataset counts once its result file stands, and not before."""

import contextlib
import fcntl
import io
import itertools
import math
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from harness import disk
from harness.dataset import Dataset
from harness.errors import InputError
from harness.schema import AUTO
from harness.store import migration, profiles
from harness.store.experiment import FORMAT_VERSION, Experiment
from harness.store.fingerprint import differences
from harness.store.pool import read_pool
from harness.store.profiles import Profile
from harness.store.records import (
    MAX_SECONDS,
    DatasetResult,
    Failure,
    Launch,
    Predictions,
    References,
    prediction_key,
)
from harness.store.run import Run
from harness.store.schema import DAMAGE, from_json, to_json

T = TypeVar("T")

ARRAYS = ("predictions", "artifacts", "truth")
_OWN_FOLDERS = (
    *ARRAYS,
    "datasets",
    "references",
    "failures",
    "launches",
    "plots",
    "replicates/*/*",
)
# No dataset can be read without the experiment, so it is kept twice.
_EXPERIMENT_FILES = ("run.json", "run.copy.json")
SKIPPED, REFUSED = "## Skipped: the code is unchanged", "## Refused: nothing was compared"
"""How a report.md begins that stands alone, with no run behind it."""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.pool_file = path / "pool.csv"
        self.given_pool_file = path / "given-pool.csv"
        self._profile_file = path / profiles.FOLDER / "profile.json"

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Holds the folder against other runs. The lock goes with the process, however it ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self._locked(".lock", fcntl.LOCK_EX, "Another run is writing"):
            with self._locked(".jobs.lock", fcntl.LOCK_EX, "Slurm jobs are still writing"):
                for folder in (".", *_OWN_FOLDERS):
                    for partial in self.path.glob(f"{folder}/.*{disk.PARTIAL_SUFFIX}"):
                        partial.unlink()
            yield

    def writing_as_job(self) -> contextlib.AbstractContextManager[None]:
        return self._locked(".jobs.lock", fcntl.LOCK_SH, "Another run is starting in")

    def check_usable(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Choose a folder.")
        if self.has_experiment():
            self.experiment()
        elif not all(map(_may_precede_a_run, self.path.glob("*"))):
            raise InputError(f"{self.path} holds other files and is no run folder. Choose another.")

    def has_experiment(self) -> bool:
        return any((self.path / name).exists() for name in _EXPERIMENT_FILES)

    def has_results(self) -> bool:
        return any(self.path.glob("**/datasets/*.json"))

    def has_predictions(self) -> bool:
        """False for a copy that was shared without them."""
        return (self.path / "predictions").is_dir()

    def experiment(self) -> Experiment:
        if experiment := next(filter(None, map(self._experiment_in, _EXPERIMENT_FILES)), None):
            return experiment
        if not self.has_experiment():
            raise InputError(f"{self.path} is no run folder: it has no run.json.")
        raise InputError(
            f"In {self.path}, {' and '.join(_EXPERIMENT_FILES)} are both damaged or gone, so "
            "nothing says what its results are of. Restore either, or choose a new out=. "
            "Nothing was changed."
        )

    def format_version(self) -> int:
        copies = (
            disk.read_json(self.path / n) for n in _EXPERIMENT_FILES if self._experiment_in(n)
        )
        return int(next(copies)["format_version"])

    def set_results_aside(self) -> None:
        """For results that cannot be read now, and must not pass for a new experiment's later."""
        patterns = "datasets/*.json", "predictions/*.npz", "artifacts", "replicates", "replaced"
        for path in [path for pattern in patterns for path in self.path.glob(pattern)]:
            place = self.path / "damaged" / f"{time.time_ns()}-{path.name}"
            place.parent.mkdir(exist_ok=True)
            path.rename(place)

    def save_experiment(self, experiment: Experiment) -> None:
        for name in _EXPERIMENT_FILES:
            disk.write_json(
                self.path / name, {"format_version": FORMAT_VERSION, **to_json(experiment)}
            )

    def save_launch(self, launch: Launch) -> None:
        disk.write_json(self.path / "launches" / f"{launch.id}.json", to_json(launch))

    def launches(self) -> list[Launch]:
        return self._read_all("launches", Launch)

    def save_result(
        self, result: DatasetResult, predictions: Predictions, artifacts: Predictions | None = None
    ) -> None:
        # An older result must never be paired with these predictions.
        self.file("datasets", result.name).unlink(missing_ok=True)
        self.save_arrays("predictions", result.name, predictions)
        if artifacts:
            self.save_arrays("artifacts", result.name, artifacts)
        disk.write_json(self.file("datasets", result.name), to_json(result))

    def save_arrays(self, kind: str, name: str, arrays: Predictions) -> None:
        np.savez(content := io.BytesIO(), allow_pickle=False, **arrays)
        disk.write_bytes(self.file(kind, name), content.getvalue())

    def keep_as_replaced(self, holder: "RunFolder", name: str) -> None:
        """For a result that gives way to another. A difference that it shows must stay known."""
        kept = RunFolder(self.path / "replaced" / f"{time.time_ns()}-{uuid.uuid4().hex[:4]}")
        for kind in ("predictions", "datasets"):
            if holder.file(kind, name).is_file():
                disk.copy_file(holder.file(kind, name), kept.file(kind, name))

    def replaced(self) -> list["RunFolder"]:
        return [RunFolder(path) for path in sorted(self.path.glob("replaced/*"))]

    def result(self, dataset: Dataset, experiment: Experiment) -> DatasetResult | None:
        """None unless it is whole, and of this very data."""
        result = self.measurements(dataset, experiment)
        if result is None or not self.has_predictions():
            return result
        stored = {key: len(array) for key, array in (self.predictions(dataset.name) or {}).items()}
        pairs = itertools.product(result.workers, dataset.splits)
        return result if stored == {prediction_key(v, s.name): s.n_test for v, s in pairs} else None

    def measurements(self, dataset: Dataset, experiment: Experiment) -> DatasetResult | None:
        fields = disk.read_json(self.file("datasets", dataset.name))
        try:
            result = from_json(DatasetResult, migration.result(fields))
        except DAMAGE:
            return None
        return result if result.is_whole(dataset, list(experiment.variants)) else None

    def predictions(self, name: str) -> Predictions | None:
        return self.arrays("predictions", name)

    def arrays(self, kind: str, name: str) -> Predictions | None:
        try:
            with self.file(kind, name).open("rb") as file, np.load(file) as archive:
                return {key: np.atleast_1d(array) for key, array in archive.items()}
        except Exception:  # NumPy and zipfile raise a dozen kinds for a damaged archive.
            return None

    def save_references(self, name: str, references: References) -> None:
        disk.write_json(self.file("references", name), to_json(references))

    def references(self, dataset: Dataset) -> References | None:
        saved = _read(self.file("references", dataset.name), References)
        if saved is None or saved.fingerprint != dataset.fingerprint:
            return None
        places = {(row.method, row.dataset, row.repeat, row.fold) for row in saved.rows}
        methods = {row.method for row in saved.rows}
        due = {(m, *dataset.place(s).values()) for m in methods for s in dataset.splits}
        sound = all(
            0 <= row.metric_error < math.inf and 0 <= row.time_infer_s < MAX_SECONDS
            for row in saved.rows
        )
        return saved if sound and places == due and len(saved.rows) == len(due) else None

    def official_pool(self) -> pd.DataFrame | None:
        return read_pool(self.pool_file)

    def save_profile(self, profile: Profile) -> None:
        disk.write_json(self._profile_file, to_json(profile))

    def profile(self, experiment: Experiment) -> Profile | None:
        """None unless it is of this very code."""
        found = _read(self._profile_file, Profile)
        return None if found is None or differences(found.experiment, experiment) else found

    def save_failure(self, failure: Failure) -> None:
        disk.write_json(self.path / "failures" / f"{time.time_ns()}.json", to_json(failure))

    def failures(self) -> list[Failure]:
        return self._read_all("failures", Failure)

    def replicate(self, number: int) -> "RunFolder":
        """Where that replicate's results stand. The first is the run's own folder."""
        return RunFolder(self.path / "replicates" / str(number)) if number else self

    def replicates(self) -> dict[int, "RunFolder"]:
        found = (path.name for path in self.path.glob("replicates/*"))
        numbers = sorted({0, *(int(name) for name in found if name.isdecimal())})
        return {number: self.replicate(number) for number in numbers}

    def results(self, experiment: Experiment) -> dict[str, DatasetResult]:
        found = {d.name: self.result(d, experiment) for d in experiment.datasets}
        return {name: result for name, result in found.items() if result}

    def damaged_files(self, run: Run) -> Iterator[tuple[Path, str]]:
        """Other than results, each with its mend."""
        for name in _EXPERIMENT_FILES:
            if self._experiment_in(name) is None:
                yield self.path / name, "its copy serves, and a resume rewrites it"
        for dataset in run.experiment.datasets:
            path = self.file("references", dataset.name)
            if path.exists() and not self.references(dataset):
                yield path, "harness references RUN makes it again"
        if run.experiment.pool_file and run.pool is None:
            yield self.given_pool_file, "a resume with pool= copies it again"
        elif self.pool_file.exists() and run.pool is None:
            yield self.pool_file, "harness report RUN fetches it again"
        if self._profile_file.exists() and _read(self._profile_file, Profile) is None:
            yield self._profile_file, "harness profile makes it again"
        for folder, record in (("launches", Launch), ("failures", Failure)):
            for path in sorted((self.path / folder).glob("*.json")):
                if _read(path, record) is None:
                    yield path, "no figure depends on it"

    def file(self, kind: str, dataset_name: str) -> Path:
        suffix = ".npz" if kind in ARRAYS else ".json"
        return self.path / kind / f"{disk.slug(dataset_name)}{suffix}"

    def _experiment_in(self, name: str) -> Experiment | None:
        fields = disk.read_json(self.path / name)
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format {version}, and this release reads "
                f"up to {FORMAT_VERSION}. Upgrade the harness."
            )
        try:
            experiment = from_json(Experiment, migration.experiment(fields))
        except DAMAGE:
            return None
        whole = experiment.variants and all(dataset.splits for dataset in experiment.datasets)
        counted = isinstance(experiment.replicates, int) or experiment.replicates == AUTO
        return experiment if whole and counted else None

    def _read_all(self, folder: str, kind: type[T]) -> list[T]:
        paths = sorted((self.path / folder).glob("*.json"))
        return [record for path in paths if (record := _read(path, kind))]

    @contextlib.contextmanager
    def _locked(self, name: str, mode: int, holder: str) -> Iterator[None]:
        with (self.path / name).open("a+") as file:
            try:
                fcntl.flock(file, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{holder} {self.path}. Wait, or choose another out=.") from None
            yield


def _may_precede_a_run(entry: Path) -> bool:
    if entry.name == "report.md" and entry.is_file():
        return entry.read_bytes().startswith((SKIPPED.encode(), REFUSED.encode()))
    return entry.name.startswith(".") or entry.name == profiles.FOLDER


def _read(path: Path, kind: type[T]) -> T | None:
    try:
        return from_json(kind, disk.read_json(path))
    except DAMAGE:
        return None
