"""A predictor as an AutoGluon model, which is what tabarena's runner fits and times."""

import gc
from typing import Any

import numpy as np
import pandas as pd
from autogluon.core.models import AbstractModel

from harness.models.sdm.predictor import Predictor

# Each column brings Python objects. Up to here, a prediction rarely meets a full collection.
_MAX_UNCOLLECTED_COLUMNS = 256


class Adapter(AbstractModel):
    ag_key = "SDM"
    ag_name = "StructuredDataModel"

    def _fit(self, X: pd.DataFrame, y: pd.Series, **_: Any) -> None:
        predictor: Predictor = self.params["predictor"]
        classes = None if self.problem_type == "regression" else self.num_classes
        self._columns = X.shape[1]
        self._predict_rows = predictor.fit(X, y, classes, predictor.settings.inference)

    def prepare_for_inference(self) -> None:
        """Untimed. Otherwise chance gives one variant's prediction a collection due to the fit."""
        if self._columns > _MAX_UNCOLLECTED_COLUMNS:
            gc.collect()

    def _predict_proba(self, X: pd.DataFrame, **_: Any) -> np.ndarray:
        return self._convert_proba_to_unified_form(self._predict_rows(X))
