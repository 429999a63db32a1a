"""KumoTabular as an AutoGluon model, which is what tabarena's runner fits and times."""

import gc
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from autogluon.core.models import AbstractModel

from harness.config import Model
from harness.dataset import task_of
from harness.engines.graphs import Graphs
from harness.upstream import kumo

_SEED = 0  # TabArena's, on every split.
# Each column brings Python objects. Up to here, a prediction rarely meets a full collection.
_MAX_UNCOLLECTED_COLUMNS = 256


@dataclass
class Loaded:
    """What outlives a split. The runner makes a new model object for each."""

    settings: Model
    device: torch.device
    models: dict[str, torch.nn.Module]
    graphs: Graphs
    batch_size: int | str = 0
    """Of the latest split."""


class KumoModel(AbstractModel):
    ag_key = "KUMO"
    ag_name = "KumoTabular"
    # Not a hyperparameter, because those are deep-copied for every split.
    loaded: ClassVar[Loaded]

    def _fit(self, X: pd.DataFrame, y: pd.Series, **_: Any) -> None:
        """With no key/value cache, fitting is only moving the context to the device."""
        loaded = self.loaded
        self._task = task_of(self.problem_type)
        self._stypes = kumo.infer_stypes(X)
        self._context = kumo.to_table(X, self._stypes, loaded.device)
        self._target = kumo.target_table(y, self._task, loaded.device)
        loaded.batch_size = kumo.estimator_batch_size(
            loaded.models[self._task], self._context, self._target, loaded.settings
        )

    def prepare_for_inference(self) -> None:
        """Untimed. Otherwise chance gives one variant's prediction a collection due to the fit."""
        if len(self._stypes) > _MAX_UNCOLLECTED_COLUMNS:
            gc.collect()

    def _predict_proba(self, X: pd.DataFrame, **_: Any) -> np.ndarray:
        loaded, device = self.loaded, self.loaded.device
        query = kumo.to_table(X, self._stypes, device)
        half = torch.autocast(device.type, torch.float16, enabled=device.type == "cuda")
        with torch.inference_mode(), half:
            values, classes = loaded.graphs.predict(
                self._task,
                self._context,
                self._target,
                query,
                num_estimators=loaded.settings.num_estimators,
                estimator_batch_size=loaded.batch_size,
                generator=torch.Generator(device).manual_seed(_SEED),
            )
        predictions = kumo.to_host(values, classes, self.num_classes)
        if not np.isfinite(predictions).all():  # AutoGluon would smooth some of these over.
            raise FloatingPointError("the predictions hold NaN or infinity")
        return self._convert_proba_to_unified_form(predictions)
