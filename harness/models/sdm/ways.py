"""The three ways to predict. Each fits when it is called, and returns what is left to predict."""

from collections.abc import Callable
from typing import Any

from harness.acceleration.upstream import model as sdm
from harness.models.sdm import Inference
from harness.models.sdm.graphs import Graphs

Predict = Callable[[Any], Any]


def fitted_recipe(graphs: Graphs, task: str, context: Any, target: Any, **options: Any) -> Predict:
    model, estimators = graphs.models[task], options.pop("num_estimators")
    if handle := graphs.accelerated.get(task):
        state = handle.fit_recipe(context, target, estimators, options["generator"])
        return lambda query: handle.predict_fitted(state, query, **options)
    fitted = sdm.fit_recipe(model, context, target, estimators, options["generator"])
    return lambda query: sdm.predict_fitted(model, fitted, query, **options)


def stateless(graphs: Graphs, task: str, context: Any, target: Any, **options: Any) -> Predict:
    return lambda query: graphs.models[task](context, target, query, **options)


def kv_cache(graphs: Graphs, task: str, context: Any, target: Any, **options: Any) -> Predict:
    model = graphs.models[task]
    model.fit(context, target, **options)
    return model.predict


WAYS: dict[str, Callable[..., Predict]] = {
    Inference.FITTED_RECIPE: fitted_recipe,
    Inference.STATELESS: stateless,
    Inference.KV_CACHE: kv_cache,
}
