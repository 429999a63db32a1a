"""Quick CPU models that make an Elo pool for suites with no published results."""

import os
from typing import Any

from autogluon.tabular.models import LinearModel, RFModel, XTModel

from harness.dataset import Dataset
from harness.engine import Setup
from harness.store.experiment import PoolKind
from harness.upstream.runner import Experiment, Task

# Bounded trees keep the largest tables to seconds a split.
_FOREST = {"n_estimators": 50, "max_leaf_nodes": 2000, "max_features": "sqrt"}
_MAX_ROWS_PER_TREE = 10_000
_LARGEST = 1e18


class ReferenceEngine:
    def __init__(self, setup: Setup, device: str) -> None:
        self._cache = setup.cache
        self._cpus = int(os.environ.get("OMP_NUM_THREADS", "1"))

    def describe(self) -> dict[str, Any]:
        return {"device": "CPU"}

    def open(self, dataset: Dataset) -> None:
        table, rows = dataset.load(self._cache)
        numbers = table.select_dtypes("float").columns
        # scikit-learn refuses what float32 cannot square.
        table[numbers] = table[numbers].clip(-_LARGEST, _LARGEST)
        self._task = Task(table, dataset.problem_type, rows, dataset.metric)
        forest = dict(_FOREST)
        if min(split.n_train for split in dataset.splits) > _MAX_ROWS_PER_TREE:
            forest["max_samples"] = _MAX_ROWS_PER_TREE
        self._experiments = {
            PoolKind.REFERENCES.anchor: Experiment(RFModel, forest, self._cpus, 0),
            "Extra trees": Experiment(XTModel, forest, self._cpus, 0),
            "Linear model": Experiment(LinearModel, {}, self._cpus, 0),
        }

    def run_split(self, position: int) -> list[dict[str, Any]]:
        return [
            experiment.run(self._task, position)[0] | {"method": method}
            for method, experiment in self._experiments.items()
        ]
