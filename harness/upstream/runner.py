"""tabarena's runner: a fit, outer or bagged, and one timed prediction for each split.

Private name: `AbstractExecModel._preprocess_fit_transform`, which a profile labels.
"""

import copy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from autogluon.core.metrics import get_metric
from autogluon.core.models import AbstractModel
from autogluon.features import IdentityFeatureGenerator
from tabarena.benchmark.exec_models.base import AbstractExecModel
from tabarena.benchmark.experiment import TabArenaV0pt1ExperimentBundle
from tabarena.benchmark.experiment.experiment_runner import OOFExperimentRunner
from tabarena.benchmark.task.in_memory import InMemoryTaskWrapper
from tabarena.benchmark.task.metrics import default_eval_metric
from tabarena.benchmark.task.user_task import UserTask
from tabarena.utils.config_utils import ConfigGenerator

from harness.dataset import Dataset, task_of
from harness.engine import ARTIFACTS
from harness.schema import Protocol

PHASES = [
    (AbstractExecModel, "fit", "fit"),
    (AbstractExecModel, "predict", "predict"),
    (AbstractExecModel, "predict_proba", "predict"),
]
STAGES = [
    (AbstractExecModel, "_preprocess_fit_transform", "feature transform"),
    (AbstractExecModel, "transform_X", "feature transform"),
]
_MEASUREMENTS = ("metric_error", "time_train_s", "time_infer_s", "metric_error_val")
_LABELS = ("y_test", "y_test_idx", "y_val", "y_val_idx")


class _KeepPredictions(OOFExperimentRunner):
    def convert_to_output(self, out: dict[str, Any]) -> dict[str, Any]:
        return out


class Task:
    def __init__(
        self,
        table: pd.DataFrame,
        problem_type: str,
        rows: Sequence[tuple[np.ndarray, np.ndarray]],
        metric: str | None = None,
    ) -> None:
        self.metric = metric
        # Each split is a repeat of its own, since tabarena wants repeats of equally many folds.
        splits = {i: {0: (train.tolist(), test.tolist())} for i, (train, test) in enumerate(rows)}
        # `create_task` refuses text, which OpenML's tasks hand to AutoGluon as it is.
        text = dict.fromkeys(table.select_dtypes(object), "category")
        self.wrapped = UserTask(task_name="table").create_task(
            dataset=table.astype(text) if text else table,
            target_feature=table.columns[-1],
            problem_type=task_of(problem_type),
            splits=splits,
        )
        if text:
            metadata = self.wrapped.metadata
            self.wrapped = InMemoryTaskWrapper(dataset=table, splits=splits, metadata=metadata)


def configs_of(model: type[AbstractModel]) -> Any:
    """What TabArena's registry holds for each of its methods."""
    return ConfigGenerator(model_cls=model, manual_configs=[{}], search_space={})


class Experiment:
    def __init__(
        self, configs: Any, params: dict[str, Any], cpus: int, gpus: int, protocol: str = "outer"
    ) -> None:
        """`params` go on top of the default config. `configs` may be a bare model class."""
        configs = configs_of(configs) if isinstance(configs, type) else copy.copy(configs)
        configs.manual_configs = [configs.manual_configs[0] | params]
        bundle = TabArenaV0pt1ExperimentBundle(
            models=[(configs, 0)],
            outer_experiments=protocol != Protocol.BAGGED,
            sequential_local_fold_fitting=True,  # Any other way starts Ray.
            model_artifacts_base_path=str(Path.cwd()),
            verbosity=0,
            model_verbosity=None,
        )
        (self._experiment,) = bundle.build_experiments(num_cpus=cpus, num_gpus=gpus)
        self._experiment.experiment_cls = _KeepPredictions

    def skip_feature_generator(self) -> None:
        """The model then gets the table as it is."""
        options = self._experiment.method_kwargs
        if "num_bag_folds" in options["fit_kwargs"]:
            options["fit_kwargs"]["feature_generator"] = IdentityFeatureGenerator()
        else:
            options["preprocess_data"] = False

    def after_each_fit(self, hook: Callable[[Any], None]) -> None:
        """Gives it the fitted AutoGluon model, inside the fit's time. Not for a bag."""
        base = self._experiment.method_cls

        def fit(wrapper: Any, *args: Any, **kwargs: Any) -> Any:
            result = base.fit(wrapper, *args, **kwargs)
            hook(wrapper.model)
            return result

        self._experiment.method_cls = type(base.__name__, (base,), {"fit": fit})

    def unfitted(self, task: Task) -> Any:
        """The model as the runner wraps it, to fit once and ask many times."""
        problem_type = task.wrapped.problem_type
        metric = get_metric(default_eval_metric(problem_type), problem_type)
        options = self._experiment.init_method_kwargs(task=task.wrapped)
        return self._experiment.method_cls(problem_type=problem_type, eval_metric=metric, **options)

    def exceeded_limits(self, dataset: Dataset) -> str | None:
        """TabArena's own limits for the method, if this table lies outside them."""
        limits = self._experiment.model_constraints
        if limits is None or limits.applies(
            n_features=dataset.features,
            n_classes=dataset.classes or 0,
            n_samples_train_per_fold=max(split.n_train for split in dataset.splits),
            problem_type=dataset.problem_type,
        ):
            return None
        return ", ".join(
            f"{key}={value}" for key, value in vars(limits).items() if value is not None
        )

    def run(self, task: Task, position: int) -> tuple[dict[str, Any], np.ndarray]:
        out = self._experiment.run(
            task.wrapped,
            fold=0,
            repeat=position,
            task_name="table",
            cache_task_key="table",
            eval_metric_name=task.metric,
        )
        predictions = out["predictions"] if out["probabilities"] is None else out["probabilities"]
        measured: dict[str, Any] = {name: float(out[name]) for name in _MEASUREMENTS if name in out}
        measured |= {"metric": out["metric"]}
        measured |= {ARTIFACTS: arrays} if (arrays := _artifacts(out)) else {}
        return measured, np.ascontiguousarray(predictions.to_numpy())


def _artifacts(out: dict[str, Any]) -> dict[str, np.ndarray]:
    """What TabArena builds its ensembles from, as flat arrays. Only a bagged fit has any."""
    if (found := out.get("simulation_artifacts")) is None:
        return {}
    arrays = {name: found[name] for name in _LABELS}
    for part in ("val", "test"):
        arrays[f"pred_{part}"] = found[f"pred_proba_dict_{part}"][out["framework"]]
    if found.get("ordered_class_labels") is not None:
        arrays["ordered_class_labels"] = list(found["ordered_class_labels"])
    if bag := found.get("bag_info"):
        arrays["pred_test_per_child"] = np.stack(bag["pred_proba_test_per_child"])
        arrays["child_of_val"] = np.zeros(len(found["y_val"]), np.int8)
        # A refitted bag has one child, whose rows are numbered in another way.
        for child, rows in enumerate(bag["val_idx_per_child"][1:], 1):
            arrays["child_of_val"][rows] = child
    return {name: np.asarray(array) for name, array in arrays.items()}
