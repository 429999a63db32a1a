"""Puts an estimator behind AutoGluon's interface, which is what tabarena's runner times."""

import functools
import gc
import inspect
import sys
from typing import Any

import pandas as pd
from autogluon.core.models import AbstractModel

from harness.dataset import task_of
from harness.errors import InputError
from harness.models.autogluon_engine import AutoGluonEngine
from harness.models.sklearn import KEYS, build_all
from harness.spec import resolve


class Estimator(AbstractModel):
    ag_key = "SKLEARN"
    ag_name = "Estimator"

    def _fit(self, X: pd.DataFrame, y: pd.Series, **_: Any) -> None:
        self.model = self.params["build"](task_of(self.problem_type))
        is_bare = self.params["own_columns"] or _takes_gaps(self.model)
        self._fill = None if is_bare else _as_numbers(X).median().fillna(0)
        self.model.fit(self.preprocess(X), y)
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.synchronize()  # Or the fit's kernels would be billed to the prediction.

    def prepare_for_inference(self) -> None:
        """Untimed. Otherwise chance gives one variant's prediction a collection due to the fit."""
        gc.collect()

    def _preprocess(self, X: pd.DataFrame, **kwargs: Any) -> pd.DataFrame:
        X = super()._preprocess(X, **kwargs)
        return X if self._fill is None else _as_numbers(X).fillna(self._fill)


class SklearnEngine(AutoGluonEngine):
    def load(self) -> tuple[Any, dict[str, Any]]:
        build_all(self.settings)
        names = filter(None, (getattr(self.settings, key) for key in KEYS.values()))
        kinds = {not inspect.isclass(resolve("model", name)) for name in names}
        if len(kinds) > 1:
            raise InputError("one estimator is a class and the other is not. Name two of a kind.")
        self.reads_own_columns = kinds.pop()
        options = {
            "build": functools.partial(_build, self.settings),
            "own_columns": self.reads_own_columns,
        }
        return Estimator, options | {"ag_args_fit": {"drop_unique": not self.reads_own_columns}}


def _build(settings: Any, task: str) -> Any:
    return build_all(settings)[task]


def _takes_gaps(estimator: Any) -> bool:
    """One that does is handed categories as well. scikit-learn 1.6 renamed the question."""
    try:
        return bool(estimator.__sklearn_tags__().input_tags.allow_nan)
    except AttributeError:
        return hasattr(estimator, "_get_tags") and bool(estimator._get_tags()["allow_nan"])


def _as_numbers(features: pd.DataFrame) -> pd.DataFrame:
    """AutoGluon's feature generator has numbered the levels of each category."""
    return features.astype(float)
