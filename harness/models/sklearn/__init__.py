"""Any estimator with scikit-learn's interface."""

import dataclasses

from harness.config import Model
from harness.errors import InputError
from harness.spec import ModelSpec, Package

KEYS = {"classification": "classifier", "regression": "regressor"}


def _refine(model: Model) -> ModelSpec:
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
    settings=(*KEYS.values(), "params"),
    refine=_refine,
)
