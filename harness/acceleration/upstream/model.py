"""The calls of structured-data-models' tabular models, in the halves that replay apart.

Private names:
- `model._forward_members`, with which NVIDIA's benchmark adapter splits the model's call into a
  fit and a prediction.
- `model._cache`, the state that `fit` leaves for `predict`.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import sdm
import torch
from torch.nn import Module

from harness.acceleration.upstream.misfit import Misfit, Part, serves


class FittedRecipe(NamedTuple):
    execution: Any
    contexts: tuple[Any, ...]
    """Each estimator's transformed training rows."""


@serves(Part.EVERYTHING)
def require_usual_parts(model: Any) -> None:
    """Those on which every part of `accelerate` rests."""
    networks(model)
    if not isinstance(model.default_recipe().features, Module):
        raise Misfit(Part.EVERYTHING, "its default recipe's features are no module")


def networks(model: Any) -> dict[str, Module]:
    """By task."""
    holders = [each for each in model.children() if isinstance(each, torch.nn.ModuleDict)]
    if len(holders) != 1:
        raise Misfit(Part.EVERYTHING, "the model has no one dictionary of networks")
    return {str(task): each for task, each in holders[0].items()}


def own_method(model: Any, name: str) -> Callable[..., Any]:
    """The class's, bound as the class binds it, whatever stands in for it on the instance."""
    return inspect.getattr_static(type(model), name).__get__(model, type(model))


def twin(model: Any, **attributes: Any) -> Any:
    """The same model but for these attributes. Nothing is copied."""
    other: Any = object.__new__(type(model))
    vars(other).update(vars(model), **attributes)
    return other


@serves(Part.CALL)
def call(model: Any, *args: Any, **kwargs: Any) -> Any:
    return type(model).forward(model, *args, **kwargs)


@serves(Part.NETWORK_FIT)
def fit(model: Any, *args: Any, **kwargs: Any) -> Any:
    return type(model).fit(model, *args, **kwargs)


def fit_recipe(
    model: Any, context: Any, target: Any, num_estimators: int, generator: torch.Generator
) -> FittedRecipe:
    """The part of the model's call that does not depend on the query or on the network."""
    from sdm.processing.execution import RecipeExecution

    execution = RecipeExecution(model.default_recipe())
    with torch.autocast(context.device.type, enabled=False):
        contexts = execution.fit_transform(
            x=context,
            y=target,
            related_tables=None,
            num_members=num_estimators,
            generator=generator,
        )
    return FittedRecipe(execution, contexts)


def predict_fitted(model: Any, fitted: FittedRecipe, query: Any, **options: Any) -> Any:
    """The rest of the model's call. The generator goes on from where the fit left it."""
    execution, contexts = fitted
    with torch.autocast(query.device.type, enabled=False):
        queries = execution.transform(x=query, related_tables=None)
    outputs = model._forward_members(contexts=contexts, queries=queries, **options)
    with torch.autocast(query.device.type, enabled=False):
        if contexts[0].y.numerical.size(-1):
            outputs = list(execution.inverse_transform_target(outputs))
        return execution.transform_output(outputs)


@serves(Part.PREDICT)
def fitted_state(model: Any) -> Any:
    return model._cache


def fitted_recipe(model: Any) -> Any:
    state = fitted_state(model)
    return None if state is None else recipe_in(state)


@serves(Part.PREDICT)
def recipe_in(state: Any) -> Any:
    return state["recipe_execution"].recipe


@serves(Part.PREDICT)
def size_of(state: Any) -> int:
    return int(state.size())


@serves(Part.PREDICT)
def moved(state: Any, device: torch.device) -> Any:
    return state.to(device, non_blocking=device.type == "cuda")


@serves(Part.PREDICT)
def predict_cached(model: Any, state: Any, query: Any) -> Any:
    """The model's `predict`, as if `state` were what it had been fitted to."""
    return type(model).predict(twin(model, _cache=state), query)


def fills(cache: Any) -> bool:
    """Whether the network is to put its keys and values into it."""
    return isinstance(cache, sdm.cache.Cache) and bool(getattr(cache, "is_recording", False))


@serves(Part.NETWORK_FIT)
def fill_apart(
    forward: Callable[..., Any], given: dict[Any, Any], *args: Any, **kwargs: Any
) -> Any:
    """The network's result, and a new cache with what the network has added to those entries."""
    cache = sdm.cache.Cache(given)
    out = forward(*args, cache=cache, **kwargs)
    for key in [key for key, value in given.items() if cache.get(key) is value]:
        del cache[key]
    return out, cache


@serves(Part.NETWORK_FIT)
def take_over(cache: Any, added: Any) -> None:
    """With whatever the network has noted beside its entries."""
    kept = {key: value for key, value in cache.items() if key not in added}
    vars(cache).update(vars(added))
    cache.update(kept)
