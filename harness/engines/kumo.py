"""Runs one variant of KumoTabular, split by split."""

import gc
import time
from typing import Any

import numpy as np
import pandas as pd
import torch

from harness.dataset import TARGET, Dataset
from harness.engines.graphs import Graphs
from harness.engines.kumo_model import KumoModel, Loaded
from harness.engines.protocol import Setup
from harness.errors import InputError
from harness.upstream import kumo
from harness.upstream.outer_protocol import Experiment, Task

# Rows and calls. Repeats reach a capture and a replay; larger tables load other kernels.
_WARM_UP = {"cuda": ((211, 5), (3001, 1), (13001, 1)), "cpu": ((31, 1),)}


class KumoEngine:
    def __init__(self, setup: Setup, device: str) -> None:
        assert setup.weights is not None
        self._cache = setup.cache
        self._on_gpu = device == "cuda"
        if self._on_gpu and not torch.cuda.is_available():
            raise OSError(f"torch {torch.__version__} cannot use this GPU; gpus=[] runs on the CPU")
        self._device = torch.device("cuda", 0) if self._on_gpu else torch.device("cpu")
        self._experiment = Experiment(KumoModel, {}, torch.get_num_threads(), int(self._on_gpu))
        try:
            self._models = {
                task: kumo.build(task, setup.model, setup.weights, self._device)
                for task in setup.weights.tasks
            }
            self._graphs = Graphs(setup.graph, self._models)
            KumoModel.loaded = Loaded(setup.model, self._device, self._models, self._graphs)
            self._warm_up()
        except (TypeError, AttributeError, LookupError, ImportError, NameError) as error:
            raise InputError(
                f"the adapter does not fit its API ({type(error).__name__}: {error}). "
                "Keep release 0.2.1's calls working, or adapt harness/upstream/kumo.py."
            ) from error
        # Otherwise a full collection of the imports' objects lands in some timed split.
        gc.collect()
        gc.freeze()

    def describe(self) -> dict[str, Any]:
        described: dict[str, Any] = {
            "device": "CPU",
            "torch": str(torch.__version__),
            "weights_sha256": {t: kumo.weights_sha256(model) for t, model in self._models.items()},
        }
        if self._on_gpu:
            card = torch.cuda.get_device_properties(self._device)
            described |= {"device": card.name, "device_bytes": card.total_memory}
        return described

    def open(self, dataset: Dataset) -> None:
        table, rows = dataset.load(self._cache)
        self._task = Task(table, dataset.problem_type, rows)
        self._sizes = [(split.n_train, split.n_test) for split in dataset.splits]

    def run_split(self, position: int) -> tuple[dict[str, Any], np.ndarray]:
        size = self._sizes[position]
        self._graphs.expect(self._sizes[position:].count(size), size)
        started = time.perf_counter()
        measured, predictions = self._experiment.run(self._task, position)
        measured["time_runner_s"] = time.perf_counter() - started
        measured["estimator_batch_size"] = KumoModel.loaded.batch_size
        measured["graph_event"] = self._graphs.latest_event()
        measured["graph_bytes"] = self._graphs.held_bytes()
        if self._on_gpu:
            # The runner resets the peak before the fit, which only uploads the context.
            measured["peak_memory_bytes"] = torch.cuda.max_memory_allocated()
            _free_cached_memory()  # The next variant's turn gets the whole card.
            measured["idle_memory_bytes"] = torch.cuda.memory_reserved()
        return measured, predictions

    def close(self) -> dict[str, Any]:
        graphs = {"layouts": self._graphs.decisions(), "held_bytes": self._graphs.held_bytes()}
        self._graphs.clear()
        del self._task
        gc.collect()
        if self._on_gpu:
            _free_cached_memory()
        return graphs

    def _warm_up(self) -> None:
        """The same calls for every variant, on shapes that no TabArena table has."""
        for task in self._models:
            for rows, calls in _WARM_UP[self._device.type]:
                split = np.arange(rows // 3, rows), np.arange(rows // 3)
                self._task = Task(_warm_up_table(rows, task), task, [split])
                self._sizes = [(len(split[0]), len(split[1]))] * 30
                for _ in range(calls):
                    self.run_split(0)
                self.close()


def _free_cached_memory() -> None:
    # After a capture, cuBLAS takes a new workspace out of a large cached block, and holds it all.
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    square = torch.ones(16, 16, device="cuda", dtype=torch.half)
    torch.addmm(square[0], square @ square, square).cpu()  # No timed call pays for the new one.


def _warm_up_table(rows: int, task: str) -> pd.DataFrame:
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, 3)), columns=["a", "b", "c"])
    table.loc[::7, "c"] = np.nan
    table["count"] = random.integers(0, 4, rows)
    table["level"] = pd.Categorical(random.choice(["x", "y", "z"], rows))
    table[TARGET] = table["a"] if task == "regression" else pd.Categorical(np.arange(rows) % 2)
    return table
