"""A predictor as an AutoGluon model, which is what tabarena's runner fits and times."""

import gc
from typing import Any

import numpy as np
import pandas as pd
from autogluon.core.models import AbstractModel

from harness.models.sdm.predictor import Predictor


class Adapter(AbstractModel):
    ag_key = "SDM"
    ag_name = "StructuredDataModel"

    def _fit(self, X: pd.DataFrame, y: pd.Series, **_: Any) -> None:
        predictor: Predictor = self.params["predictor"]
        classes = None if self.problem_type == "regression" else self.num_classes
        # The fit stays with the predictor, on the device. A bag uses one at a time, then refits.
        predictor.forget_fit()
        predictor.latest = predictor.fit(X, y, classes, predictor.settings.inference)
        self._number = predictor.fits = predictor.fits + 1

    def prepare_for_inference(self) -> None:
        """Untimed. Otherwise chance gives one variant's prediction a collection due to the fit."""
        gc.collect()

    def _predict_proba(self, X: pd.DataFrame, **_: Any) -> np.ndarray:
        predictor: Predictor = self.params["predictor"]
        if predictor.latest is None or predictor.fits != self._number:
            raise RuntimeError("asked to predict from a fit that a later one has replaced")
        return self._convert_proba_to_unified_form(predictor.latest(X))
