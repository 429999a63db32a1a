"""Fits once, and times a stream's requests one by one."""

import gc
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.dataset import Dataset
from harness.upstream.runner import Experiment, Task

if TYPE_CHECKING:
    from harness.models.graph_records import GraphRecords

# By a size's fifth call, each part that is worth it has been captured and replayed.
_WARM_UP_CALLS, _MANY_CALLS = 5, 10**6
_LEAST_PROBABILITY = 1e-15


class Requests:
    def __init__(
        self, dataset: Dataset, cache: Path, experiment: Experiment, graphs: "GraphRecords | None"
    ) -> None:
        assert dataset.stream is not None
        table, pairs = dataset.load(cache, names=True)
        self._features, self._target = table.iloc[:, :-1], table.iloc[:, -1]
        self._train, self._requests = pairs[0][0], [rows for _, rows in pairs]
        self._asked = np.unique(np.concatenate(self._requests))
        self._model = experiment.unfitted(
            Task(table, dataset.problem_type, [(self._train, self._asked)])
        )
        self._is_regression = dataset.problem_type == "regression"
        self._graphs, self._warms_up = graphs, dataset.stream.warm_up
        self._inputs: Any = None

    def answer(self, position: int) -> tuple[dict[str, Any], np.ndarray]:
        """The first to be asked also pays for the fit, which so runs in its variant's turn."""
        measured = self._fit() if self._inputs is None else {"time_train_s": 0.0}
        rows = self._requests[position]
        measured["time_infer_s"], predicted = self._predict(rows)
        measured |= self._graphs.of_latest_call() if self._graphs else {}
        return measured | self._error(rows, predicted), np.ascontiguousarray(predicted.to_numpy())

    def _fit(self) -> dict[str, Any]:
        model, torch = self._model, sys.modules.get("torch")
        if torch and torch.cuda.is_initialized():
            torch.cuda.reset_peak_memory_stats()
        started = time.perf_counter()
        model.fit(self._features.iloc[self._train], self._target.iloc[self._train])
        measured = {"time_train_s": time.perf_counter() - started}
        # AutoGluon's features are the benchmark's, and no part of the model that would be served.
        self._inputs = model.transform_X(self._features.iloc[self._asked])
        model.preprocess_data = False
        model.pre_predict()
        if self._warms_up:
            started = time.perf_counter()
            self._warm_up()
            measured["time_warm_up_s"] = time.perf_counter() - started
        gc.collect()
        return measured

    def _warm_up(self) -> None:
        """The same calls for every variant."""
        for size in sorted({len(rows) for rows in self._requests}, reverse=True):
            for _ in range(_WARM_UP_CALLS):
                if self._graphs:
                    self._graphs.expect(_MANY_CALLS, size)
                self._predict(np.resize(self._asked, size))
        if self._graphs:
            self._graphs.expect(0, None)
            self._graphs.latest_event()  # Those captures are no request's.

    def _predict(self, rows: np.ndarray) -> tuple[float, Any]:
        request = self._inputs.iloc[np.searchsorted(self._asked, rows)].reset_index(drop=True)
        predict = self._model.predict if self._is_regression else self._model.predict_proba
        started = time.perf_counter()
        predicted = predict(request)
        return time.perf_counter() - started, predicted

    def _error(self, rows: np.ndarray, predicted: Any) -> dict[str, Any]:
        """By a metric that one row has too."""
        truth = self._target.iloc[rows].to_numpy()
        if self._is_regression:
            error = np.sqrt(np.mean((predicted.to_numpy(float) - truth) ** 2))
            return {"metric": "rmse", "metric_error": float(error)}
        right = predicted.to_numpy(float)[range(len(rows)), predicted.columns.get_indexer(truth)]
        error = -np.log(right.clip(_LEAST_PROBABILITY, 1)).mean()
        return {"metric": "log_loss", "metric_error": float(error)}
