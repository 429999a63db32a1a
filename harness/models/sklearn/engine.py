"""Puts an estimator behind AutoGluon's interface, which is what tabarena's runner times."""

import inspect
from typing import Any

import pandas as pd
from autogluon.core.models import AbstractModel

from harness.dataset import task_of
from harness.errors import InputError
from harness.models.autogluon_engine import AutoGluonEngine, resolve
from harness.models.sklearn import KEYS

_SEED = 0  # TabArena's, on every split.


class Estimator(AbstractModel):
    ag_key = "SKLEARN"
    ag_name = "Estimator"

    def _fit(self, X: pd.DataFrame, y: pd.Series, **_: Any) -> None:
        name, arguments = self.params["estimators"][task_of(self.problem_type)]
        self.model = resolve("model", name)(**arguments)
        self._fill = None if _takes_gaps(self.model) else _as_numbers(X).median().fillna(0)
        self.model.fit(self.preprocess(X), y)

    def _preprocess(self, X: pd.DataFrame, **kwargs: Any) -> pd.DataFrame:
        X = super()._preprocess(X, **kwargs)
        return X if self._fill is None else _as_numbers(X).fillna(self._fill)


class SklearnEngine(AutoGluonEngine):
    def load(self) -> tuple[Any, dict[str, Any]]:
        estimators, params = {}, self.settings.params
        for task, key in KEYS.items():
            if name := getattr(self.settings, key):
                kind = resolve(f"model.{key}", name)
                estimators[task] = name, _arguments(kind, params)
                needed = "predict_proba" if task == "classification" else "predict"
                if not (hasattr(kind, "fit") and hasattr(kind, needed)):
                    raise InputError(f"model.{key}={name} has no fit or no {needed}. Give another.")
        for unused in params.keys() - {key for _, given in estimators.values() for key in given}:
            raise InputError(f"model.params.{unused}: no estimator takes it. Check its spelling.")
        return Estimator, {"estimators": estimators}


def _arguments(kind: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Those that it takes, since a classifier's need not be its regressor's."""
    if not callable(kind):
        return {}
    taken = inspect.signature(kind).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in taken.values())
    unseeded = "random_state" in taken and taken["random_state"].default is None
    seed = {"random_state": _SEED} if unseeded else {}
    return seed | {key: value for key, value in params.items() if takes_any or key in taken}


def _takes_gaps(estimator: Any) -> bool:
    """One that does is handed categories as well. scikit-learn 1.6 renamed the question."""
    try:
        return bool(estimator.__sklearn_tags__().input_tags.allow_nan)
    except AttributeError:
        return hasattr(estimator, "_get_tags") and bool(estimator._get_tags()["allow_nan"])


def _as_numbers(features: pd.DataFrame) -> pd.DataFrame:
    """AutoGluon's feature generator has numbered the levels of each category."""
    return features.astype(float)
