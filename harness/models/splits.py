"""Fits and predicts a dataset's splits through tabarena's runner."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.dataset import Dataset
from harness.models import samples
from harness.models.requests import Requests
from harness.upstream.runner import Experiment, Task

if TYPE_CHECKING:
    from harness.models.graph_records import GraphRecords


class Splits:
    def __init__(
        self,
        task: Task,
        sizes: list[tuple[int, int]],
        experiment: Experiment,
        graphs: "GraphRecords | None",
    ) -> None:
        """`sizes` are each split's training and test rows, from which graphs get their hints."""
        self._task, self._sizes, self._experiment, self._graphs = task, sizes, experiment, graphs

    def answer(self, position: int) -> tuple[dict[str, Any], np.ndarray]:
        if self._graphs:
            size = self._sizes[position]
            self._graphs.expect(self._sizes[position:].count(size), size)
        started = time.perf_counter()
        measured, predictions = self._experiment.run(self._task, position)
        measured["time_runner_s"] = time.perf_counter() - started
        return measured | (self._graphs.of_latest_call() if self._graphs else {}), predictions


def of_dataset(
    dataset: Dataset, cache: Path, experiment: Experiment, graphs: "GraphRecords | None"
) -> Splits | Requests:
    if dataset.stream:
        return Requests(dataset, cache, experiment, graphs)
    table, rows = dataset.load(cache, names=True)
    sizes = [(split.n_train, split.n_test) for split in dataset.splits]
    return Splits(
        Task(table, dataset.problem_type, rows, dataset.metric), sizes, experiment, graphs
    )


def of_sample(
    problem_type: str,
    rows: int,
    test_rows: int,
    experiment: Experiment,
    graphs: "GraphRecords | None",
    announced: int = 30,
) -> Splits:
    """One split of a made-up table, for a warm-up."""
    table = samples.sample_table(rows, None if problem_type == "regression" else 2)
    task = Task(table, problem_type, [(np.arange(test_rows, rows), np.arange(test_rows))])
    return Splits(task, [(rows - test_rows, test_rows)] * announced, experiment, graphs)
