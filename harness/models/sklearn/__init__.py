"""Any estimator with scikit-learn's interface."""

import dataclasses
from typing import Any

from harness.errors import InputError
from harness.schema import Model
from harness.spec import ACCELERATED, ModelSpec, Package

KEYS = {"classification": "classifier", "regression": "regressor"}


@dataclasses.dataclass(kw_only=True)
class Settings(Model):
    classifier: str | None = None
    """The dotted name of an estimator's class, of a function that makes one, or of a Pipeline."""
    regressor: str | None = None


def build_all(model: Settings) -> dict[str, Any]:
    """An unfitted estimator for each task. Each takes those of the parameters that it has."""
    from harness.models.sklearn.estimators import build

    built, unused = {}, set(model.params)
    for task, key in KEYS.items():
        if name := getattr(model, key):
            built[task], taken = build(f"model.{key}", name, model.params)
            unused -= taken
    if unused:
        raise InputError(f"model.params.{min(unused)}: no estimator takes it. Check its spelling.")
    return built


def _check(model: Settings) -> None:
    try:
        build_all(model)
    except ImportError as error:
        raise InputError(f"The estimator does not import ({error}). Install it.") from error


def _refine(model: Settings) -> ModelSpec:
    given = {task: name for task, key in KEYS.items() if (name := getattr(model, key))}
    if not given or not all("." in name.strip(".") for name in given.values()):
        raise InputError(
            "model=sklearn needs model.classifier=, model.regressor= or both, each a dotted name "
            "such as sklearn.ensemble.RandomForestClassifier."
        )
    names = tuple(given.values())
    return dataclasses.replace(
        SPEC,
        title=" and ".join(name.rpartition(".")[2] for name in names),
        tasks=tuple(given),
        package=Package(module=names[0].partition(".")[0]),
        modules=names,
    )


SPEC: ModelSpec = ModelSpec(
    title="an estimator",
    engine="harness.models.sklearn.engine.SklearnEngine",
    settings=Settings,
    check=_check,
    other_variants=ACCELERATED,
    refine=_refine,
)
