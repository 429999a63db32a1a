"""tabarena's outer protocol: one fit and one timed prediction for each split.

Private name: `AbstractExecModel._preprocess_fit_transform`, which a profile labels.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from autogluon.core.models import AbstractModel
from tabarena.benchmark.exec_models.base import AbstractExecModel
from tabarena.benchmark.experiment import TabArenaV0pt1ExperimentBundle
from tabarena.benchmark.experiment.experiment_runner import OOFExperimentRunner
from tabarena.benchmark.task.in_memory import InMemoryTaskWrapper
from tabarena.benchmark.task.user_task import UserTask
from tabarena.utils.config_utils import ConfigGenerator

from harness.dataset import TARGET, task_of

PHASES = [
    (AbstractExecModel, "fit", "fit"),
    (AbstractExecModel, "predict", "predict"),
    (AbstractExecModel, "predict_proba", "predict"),
]
STAGES = [
    (AbstractExecModel, "_preprocess_fit_transform", "feature transform"),
    (AbstractExecModel, "transform_X", "feature transform"),
]
_MEASUREMENTS = ("metric_error", "time_train_s", "time_infer_s")


class _KeepPredictions(OOFExperimentRunner):
    def convert_to_output(self, out: dict[str, Any]) -> dict[str, Any]:
        return out


class Task:
    def __init__(
        self, table: pd.DataFrame, problem_type: str, rows: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> None:
        # Each split is a repeat of its own, since tabarena wants repeats of equally many folds.
        splits = {i: {0: (train.tolist(), test.tolist())} for i, (train, test) in enumerate(rows)}
        # `create_task` refuses text, which OpenML's tasks hand to AutoGluon as it is.
        text = dict.fromkeys(table.select_dtypes(object), "category")
        self.wrapped = UserTask(task_name="table").create_task(
            dataset=table.astype(text) if text else table,
            target_feature=TARGET,
            problem_type=task_of(problem_type),
            splits=splits,
        )
        if text:
            metadata = self.wrapped.metadata
            self.wrapped = InMemoryTaskWrapper(dataset=table, splits=splits, metadata=metadata)


class Experiment:
    def __init__(
        self, model: type[AbstractModel], hyperparameters: dict[str, Any], cpus: int, gpus: int
    ) -> None:
        configs = ConfigGenerator(
            model_cls=model, manual_configs=[hyperparameters], search_space={}
        )
        bundle = TabArenaV0pt1ExperimentBundle(
            models=[(configs, 0)], outer_experiments=True, verbosity=0, model_verbosity=None
        )
        (self._experiment,) = bundle.build_experiments(num_cpus=cpus, num_gpus=gpus)
        self._experiment.experiment_cls = _KeepPredictions

    def run(self, task: Task, position: int) -> tuple[dict[str, Any], np.ndarray]:
        out = self._experiment.run(
            task.wrapped, fold=0, repeat=position, task_name="table", cache_task_key="table"
        )
        predictions = out["predictions"] if out["probabilities"] is None else out["probabilities"]
        measured = {"metric": out["metric"], **{name: float(out[name]) for name in _MEASUREMENTS}}
        return measured, np.ascontiguousarray(predictions.to_numpy())
