"""Reads and writes a run folder. A dataset counts once its result file stands, and not before."""

import contextlib
import fcntl
import io
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from harness import disk
from harness.dataset import Dataset
from harness.errors import InputError
from harness.store import migration
from harness.store.records import (
    FORMAT_VERSION,
    DatasetResult,
    Experiment,
    Failure,
    Launch,
    PoolKind,
    Predictions,
    References,
    Run,
    prediction_key,
)
from harness.store.schema import from_json, to_json

T = TypeVar("T")

_OWN_FOLDERS = ("datasets", "predictions", "references", "failures", "launches", "plots")
# No dataset can be read without the experiment, so it is kept twice.
_EXPERIMENT_FILES = ("run.json", "run.copy.json")
_DAMAGE = (AttributeError, KeyError, TypeError, ValueError)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.pool_file = path / "pool.csv"

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Holds the folder against other runs. The lock goes with the process, however it ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self._locked(".lock", fcntl.LOCK_EX, "Another run is writing"):
            with self._locked(".jobs.lock", fcntl.LOCK_EX, "Slurm jobs are still writing"):
                for folder in (".", *_OWN_FOLDERS):
                    for partial in (self.path / folder).glob(f".*{disk.PARTIAL_SUFFIX}"):
                        partial.unlink()
            yield

    def writing_as_job(self) -> contextlib.AbstractContextManager[None]:
        return self._locked(".jobs.lock", fcntl.LOCK_SH, "Another run is starting in")

    def check_usable(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Choose a folder.")
        visible = (entry for entry in self.path.glob("*") if not entry.name.startswith("."))
        if not (self.path / "run.json").exists() and any(visible):
            raise InputError(f"{self.path} holds other files and is no run folder. Choose another.")

    def has_experiment(self) -> bool:
        return self._experiment_fields() is not None

    def has_predictions(self) -> bool:
        """False for a copy that was shared without them."""
        return (self.path / "predictions").is_dir()

    def experiment(self) -> Experiment:
        fields = self._experiment_fields()
        if not isinstance(fields, dict) or "format_version" not in fields:
            raise InputError(f"{self.path} is no run folder: it has no readable run.json.")
        if fields["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"{self.path} has format {fields['format_version']}, and this release reads "
                f"up to {FORMAT_VERSION}. Upgrade the harness."
            )
        try:
            return from_json(Experiment, migration.experiment(fields))
        except _DAMAGE as error:
            raise InputError(
                f"{self.path / 'run.json'} is damaged ({error}). Restore it."
            ) from None

    def save_experiment(self, experiment: Experiment) -> None:
        for name in _EXPERIMENT_FILES:
            disk.write_json(
                self.path / name, {"format_version": FORMAT_VERSION, **to_json(experiment)}
            )

    def save_launch(self, launch: Launch) -> None:
        disk.write_json(self.path / "launches" / f"{launch.id}.json", to_json(launch))

    def launches(self) -> list[Launch]:
        return self._read_all("launches", Launch)

    def save_result(self, result: DatasetResult, predictions: Predictions) -> None:
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **predictions)
        # An older result must never be paired with these predictions.
        self.file("datasets", result.name).unlink(missing_ok=True)
        disk.write_bytes(self.file("predictions", result.name), content.getvalue())
        disk.write_json(self.file("datasets", result.name), to_json(result))

    def result(self, dataset: Dataset, experiment: Experiment) -> DatasetResult | None:
        """None unless it is whole, and of this very data."""
        fields = disk.read_json(self.file("datasets", dataset.name))
        try:
            result = from_json(DatasetResult, migration.result(fields))
        except _DAMAGE:
            return None
        keys = {prediction_key(v, s.name) for v in experiment.variants for s in dataset.splits}
        if result.fingerprint != dataset.fingerprint or len(result.rows) != len(keys):
            return None
        if not self.has_predictions() or set(self.predictions(dataset.name) or ()) == keys:
            return result
        return None

    def predictions(self, name: str) -> Predictions | None:
        try:
            with self.file("predictions", name).open("rb") as file, np.load(file) as archive:
                return dict(archive)
        except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
            return None

    def save_references(self, name: str, references: References) -> None:
        disk.write_json(self.file("references", name), to_json(references))

    def references(self, dataset: Dataset) -> References | None:
        saved = _read(self.file("references", dataset.name), References)
        return saved if saved and saved.fingerprint == dataset.fingerprint else None

    def save_failure(self, failure: Failure) -> None:
        disk.write_json(self.path / "failures" / f"{time.time_ns()}.json", to_json(failure))

    def load(self) -> Run:
        experiment = self.experiment()
        found = {d.name: self.result(d, experiment) for d in experiment.datasets}
        run = Run(experiment, {name: r for name, r in found.items() if r}, self.predictions)
        run.pool = self._pool(run)
        run.failures = self._read_all("failures", Failure)
        run.launches = self.launches()
        for name in run.missing:
            if self.file("datasets", name).exists():
                run.warnings.append(f"The stored files of {name} are damaged; a resume reruns it.")
        return run

    def file(self, kind: str, dataset_name: str) -> Path:
        suffix = ".npz" if kind == "predictions" else ".json"
        return self.path / kind / f"{disk.slug(dataset_name)}{suffix}"

    def _experiment_fields(self) -> Any:
        copies = (disk.read_json(self.path / name) for name in _EXPERIMENT_FILES)
        return next(filter(None, copies), None)

    def _pool(self, run: Run) -> pd.DataFrame | None:
        if run.experiment.pool is PoolKind.REFERENCES:
            saved = filter(None, map(self.references, run.finished))
            rows = [row for references in saved for row in references.rows]
            return pd.DataFrame(to_json(rows)) if rows else None
        return self.official_pool()

    def official_pool(self) -> pd.DataFrame | None:
        try:
            pool = pd.read_csv(self.pool_file)
            # TabArena numbers a dataset's splits through, three to a repeat.
            return pool.assign(repeat=pool["fold"] // 3, fold=pool["fold"] % 3)
        except (OSError, ValueError, KeyError, TypeError):
            return None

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


def _read(path: Path, kind: type[T]) -> T | None:
    try:
        return from_json(kind, disk.read_json(path))
    except _DAMAGE:
        return None
