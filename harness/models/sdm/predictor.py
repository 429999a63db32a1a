"""Fits and predicts data frames with a variant's models and settings."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from harness.models.sdm import NVIDIA_BATCHES, Settings
from harness.models.sdm.graphs import Graphs
from harness.models.sdm.ways import WAYS
from harness.upstream import sdm

_SEED = 0  # TabArena's, on every split.
_CPU_MEMORY_BYTES = 8 * 2**30
# Above either, NVIDIA's benchmark adapter runs one estimator at a time.
_NVIDIA_ROWS, _NVIDIA_CELLS = 3_000, 50_000
_HALVES = {"fp16": torch.float16, "bf16": torch.bfloat16}
_KERNELS = {"flash": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}
_FOR_OTHER_SHAPES = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

Predict = Callable[[pd.DataFrame], np.ndarray]
_TRAVELLING: "weakref.WeakValueDictionary[int, Predictor]" = weakref.WeakValueDictionary()


def _arrived(key: int) -> "Predictor":
    return _TRAVELLING[key]


@dataclass
class Predictor:
    """What outlives a split."""

    settings: Settings
    device: torch.device
    graphs: Graphs
    size_batches: Callable[[Any, Any, Any, int, int], int | str]
    batch_size: int | str = 0
    """Of the latest fit."""

    fits: int = 0
    latest: Predict | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels as a hyperparameter, which the runner copies and a bag saves and loads."""
        _TRAVELLING[id(self)] = self
        return _arrived, (id(self),)

    def forget_fit(self) -> None:
        self.latest = None

    def fit(
        self, features: pd.DataFrame, target: pd.Series, classes: int | None, way: str
    ) -> Predict:
        """`classes` is None for regression."""
        task = "regression" if classes is None else "classification"
        stypes = sdm.infer_stypes(features)
        context = sdm.to_table(features, stypes, self.device)
        labels = sdm.target_table(target, task, self.device)
        estimators = self.settings.num_estimators
        with self._as_set():
            self.batch_size = self._batch_size(self.graphs.models[task], context, labels)
            predict_table = WAYS[way](
                self.graphs,
                task,
                context,
                labels,
                num_estimators=estimators,
                estimator_batch_size=self.batch_size,
                generator=torch.Generator(self.device).manual_seed(_SEED),
            )
        if self.device.type == "cuda":  # Or the fit's kernels would be billed to the prediction.
            torch.cuda.synchronize(self.device)

        def predict(rows: pd.DataFrame) -> np.ndarray:
            query = sdm.to_table(rows, stypes, self.device)
            with self._as_set():
                predictions = sdm.to_host(predict_table(query), classes)
            if not np.isfinite(predictions).all():  # AutoGluon would smooth some of these over.
                raise FloatingPointError("the predictions hold NaN or infinity")
            return predictions

        return predict

    def prepare_kernels(self) -> None:
        with self._as_set():
            self.graphs.prepare_kernels()

    def _batch_size(self, model: Any, context: Any, labels: Any) -> int | str:
        chosen, estimators = self.settings.estimator_batch_size, self.settings.num_estimators
        if chosen == NVIDIA_BATCHES:
            rows, columns = context.shape
            return 1 if rows > _NVIDIA_ROWS or rows * columns > _NVIDIA_CELLS else estimators
        return chosen or self.size_batches(model, context, labels, estimators, self._total_memory())

    def _total_memory(self) -> int:
        """The batch size changes the bits, and free memory differs between variants."""
        if self.device.type != "cuda":
            return _CPU_MEMORY_BYTES
        return int(torch.cuda.get_device_properties(self.device).total_memory)

    @contextlib.contextmanager
    def _as_set(self) -> Iterator[None]:
        half = _HALVES.get(self.settings.precision_on(self.device.type == "cuda"))
        kernel = _KERNELS.get(self.settings.attention)
        with (
            torch.inference_mode(),
            torch.autocast(self.device.type, half, enabled=half is not None),
            contextlib.nullcontext()
            if kernel is None
            else sdpa_kernel([kernel, *_FOR_OTHER_SHAPES], set_priority=True),
        ):
            yield
