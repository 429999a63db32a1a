"""Runs an estimator that loads a checkpoint in every fit."""

import functools
import shutil
from pathlib import Path
from typing import Any, ClassVar

import torch

from harness.dataset import task_of
from harness.engine import Setup
from harness.errors import InputError, first_line
from harness.models.autogluon_engine import AutoGluonEngine
from harness.models.foundation import KV_CACHE
from harness.models.sklearn.engine import Estimator
from harness.schema import WeightsKind
from harness.upstream.networks import fill_zeros, weights_sha256


class FoundationEngine(AutoGluonEngine):
    estimators: ClassVar[dict[str, type]]
    """By task."""
    seeded_file: ClassVar[str]
    """A name for seeded weights, with `{task}` in it if each task has its own."""
    # Larger tables take other types and kernels.
    warm_up_on_a_gpu = ((240, 4), (3001, 1))

    @staticmethod
    def network(task: str, sizes: dict[str, Any]) -> tuple[torch.nn.Module, dict[str, Any]]:
        """A new one, and what its checkpoint holds beside the weights."""
        raise NotImplementedError

    @staticmethod
    def arguments(checkpoint: Path, kv_cache: bool) -> dict[str, Any]:
        """For the estimator. With them it must not start a download or a login."""
        raise NotImplementedError

    @classmethod
    def write_seeded(cls, path: Path, task: str, sizes: dict[str, Any], seed: int) -> str:
        """Returns a hash of the weights."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            network, beside = cls.network(task, sizes)
            fill_zeros(network)
        torch.save(beside | {"state_dict": network.state_dict()}, path)
        return weights_sha256(network)

    def __init__(self, setup: Setup, device: str) -> None:
        assert setup.weights is not None
        self._weights, self._device = setup.weights, device
        self._hashes: dict[str, str] = {}
        super().__init__(setup, device)

    def load(self) -> tuple[Any, dict[str, Any]]:
        settings = self.settings
        usual = {"device": self._device, "n_estimators": settings.num_estimators}
        arguments = {
            task: usual | self.arguments(file, settings.inference == KV_CACHE) | settings.params
            for task, file in self._checkpoints().items()
        }
        build = functools.partial(_build, self.estimators, arguments)
        return Estimator, {"build": build, "own_columns": True}

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"weights_sha256": self._hashes}

    def _predicts(self, problem_type: str) -> bool:
        return task_of(problem_type) in self._weights.tasks

    def _checkpoints(self) -> dict[str, Path]:
        weights, sizes = self._weights, self.settings.architecture
        if weights.kind != WeightsKind.SEEDED:
            if sizes:
                raise InputError("model.architecture needs model.weights=seeded.")
            if not weights.files:
                raise InputError("it has no weights at hand. Give model.weights=pretrained.")
            return {task: _under_its_name(file) for task, file in weights.files.items()}
        files = {
            task: Path(self.seeded_file.format(task=task)).absolute() for task in weights.tasks
        }
        try:
            written = {
                file: self.write_seeded(file, task, sizes, weights.seed or 0)
                for file, task in {file: task for task, file in files.items()}.items()
            }
        except (TypeError, ValueError) as error:
            raise InputError(f"{first_line(error)}. Check model.architecture.") from error
        self._hashes = {task: written[file] for task, file in files.items()}
        return files


@functools.cache
def _under_its_name(file: Path) -> Path:
    """The hub's cache links to a nameless file, and a loader may tell the format by the name."""
    if file.resolve().name == file.name:
        return file
    return Path(shutil.copyfile(file, Path.cwd() / file.name))


def _build(estimators: dict[str, type], arguments: dict[str, dict[str, Any]], task: str) -> Any:
    return estimators[task](**arguments[task])
