"""The calls of structured-data-models' tabular models, in the halves that replay apart.

Private names, which `check_names` looks for:
- `sdm.processing.execution.RecipeExecution` and `model._forward_members`, with which NVIDIA's
  benchmark adapter splits the model's call into a fit and a prediction.
- `model._cache` and its `_tensors`, the state that `fit` leaves for `predict`.
"""

import copy
import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import sdm
import torch
from torch import Tensor

MISFITS = (TypeError, AttributeError, LookupError, ImportError, NameError, NotImplementedError)
"""What code raises that meets another API than it was written for."""


class FittedRecipe(NamedTuple):
    execution: Any
    contexts: tuple[Any, ...]
    """Each estimator's transformed training rows."""


def networks(model: Any) -> dict[str, torch.nn.Module]:
    if not all(hasattr(model, name) for name in ("models", "default_recipe", "fit", "predict")):
        raise TypeError(f"{type(model).__name__} is no tabular model of structured-data-models")
    return {str(task): each for task, each in model.models.items()}


def check_names(model: Any) -> None:
    """Raises one of `MISFITS` if a private name is gone."""
    execution = importlib.import_module("sdm.processing.execution")
    wanted = {model: "_cache", type(model): "_forward_members", execution: "RecipeExecution"}
    for owner, name in {**wanted, importlib.import_module("sdm.cache"): "Cache._tensors"}.items():
        functools.reduce(getattr, name.split("."), owner)


def own_method(model: Any, name: str) -> Callable[..., Any]:
    """The class's, bound as the class binds it, whatever stands in for it on the instance."""
    return inspect.getattr_static(type(model), name).__get__(model, type(model))


def twin(model: Any, **attributes: Any) -> Any:
    """The same model but for these attributes. Nothing is copied."""
    other: Any = object.__new__(type(model))
    vars(other).update(vars(model), **attributes)
    return other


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


def fitted_state(model: Any) -> Any:
    return model._cache


def execution_in(state: Any) -> Any:
    return state["recipe_execution"]


def predict_cached(model: Any, state: Any, query: Any) -> Any:
    """The model's `predict`, as if `state` were what it had been fitted to."""
    return type(model).predict(twin(model, _cache=state), query)


def has_text_classes(state: Any) -> bool:
    return is_text(state[0]["classes"])


def fills(cache: Any) -> bool:
    """Whether the network is to put its keys and values into it."""
    return bool(getattr(cache, "is_recording", False))


def text_categories(table: Any) -> dict[str, Tensor]:
    if not isinstance(table, sdm.TableTensor):
        return {}
    columns = zip(table.columns[sdm.Stype.categorical], table.categorical.categories, strict=True)
    return {name: categories for name, categories in columns if is_text(categories)}


def text_columns(table: Any) -> list[bool]:
    """Whether each categorical column holds text."""
    is_table = isinstance(table, sdm.TableTensor)
    return [*map(is_text, table.categorical.categories)] if is_table else []


def recode_table(table: Any, encode: Callable[[Tensor], Tensor]) -> Any:
    if not text_categories(table):
        return table
    categories = [encode(each) if is_text(each) else each for each in table.categorical.categories]
    return table.replace_blocks(
        categorical=sdm.CategoricalTensor(table.categorical.code, categories)
    )


def rename_numerical(table: Any, rename: Callable[[str], str]) -> Any:
    names = [rename(name) for name in table.columns[sdm.Stype.numerical]]
    return sdm.TableTensor(columns={sdm.Stype.numerical: names}, numerical=table.numerical)


def text_in_state(state: Any) -> list[Tensor]:
    return [tensor for tensor in _state_tensors(state) if is_text(tensor)]


def recode_state(state: Any, encode: Callable[[Tensor], Tensor]) -> Any:
    """A copy that shares all its tensors but the text."""
    memo = {id(each): encode(each) if is_text(each) else each for each in _state_tensors(state)}
    return copy.deepcopy(state, memo)


def _state_tensors(state: Any) -> list[Tensor]:
    recipe = execution_in(state).recipe
    return [*state._tensors(), *recipe.features.buffers(), *recipe.target.buffers()]


def is_text(tensor: Tensor) -> bool:
    return isinstance(tensor, sdm.StringTensor)
