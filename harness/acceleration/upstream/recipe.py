"""The parts of structured-data-models' recipes that `accelerate` runs apart from the rest.

Private names:
- `PowerTransform._optimize_lambdas`, half of the recipe's kernel launches.
- `RecipeExecution` and `Cache`, the globals with which the model's `fit` fits and stores a recipe.
- `AlignCategories._categories`, the levels that a fit has seen.

Every name is looked up when it is used, so that a source without it can still be timed eagerly.
"""

import copy
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import sdm
import torch
from torch import Tensor

_NUMERICAL, _CATEGORICAL = "numerical", "categorical"
# They draw nothing and treat all estimators alike, so they may run ahead of the recipe.
_READ_LEVELS = {"AlignCategories", "AddCategoryCounts"}
_CODE_TYPES = {torch.float32: torch.int32, torch.float64: torch.int64}


def power_searches(recipe: Any) -> list[Callable[..., Tensor]]:
    """Empty for a source that has the search elsewhere."""
    return [processor._optimize_lambdas for processor in _power_transforms(recipe)]


def replace_power_searches(recipe: Any, searches: Sequence[Callable[..., Tensor]]) -> None:
    for processor, search in zip(_power_transforms(recipe), searches, strict=True):
        processor._optimize_lambdas = search


def restore_power_searches(execution: Any) -> None:
    """A fitted recipe searches no more, and so may be stored or copied as any other."""
    for processor in _power_transforms(execution.recipe):
        vars(processor).pop("_optimize_lambdas", None)


def _power_transforms(recipe: Any) -> list[Any]:
    return [each for each in recipe.features.modules() if hasattr(type(each), "_optimize_lambdas")]


def fit_with(model: Any, fit_recipe: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    """The model's own `fit`, in which `fit_recipe` stands in for the default recipe's fit."""
    fit = type(model).fit
    if not {"RecipeExecution", "Cache"} <= set(fit.__code__.co_names):
        fit(model, *args, **kwargs)
        return

    def fit_transform(x: Any, y: Any, related_tables: None, **options: Any) -> Any:
        made.execution, contexts = fit_recipe(x, y, options["num_members"], options["generator"])
        return contexts

    def cache(**entries: Any) -> Any:
        fitted = {key: made.execution for key, value in entries.items() if value is made}
        return fit.__globals__["Cache"](**entries | fitted)

    made = types.SimpleNamespace(fit_transform=fit_transform)
    # A copy of the function with globals of its own, so that no other model is touched.
    names = {**fit.__globals__, "RecipeExecution": lambda unused: made, "Cache": cache}
    own = types.FunctionType(fit.__code__, names, None, fit.__defaults__, fit.__closure__)
    own.__kwdefaults__ = fit.__kwdefaults__
    own(model, *args, **{**kwargs, "recipe": ()})


def is_plain(table: Any) -> bool:
    """One table of numbers and categories, as a data frame gives it."""
    return (
        isinstance(table, sdm.TableTensor)
        and table.dim() == 2
        and table.active_stypes <= {_NUMERICAL, _CATEGORICAL}
    )


def schema(table: Any) -> Hashable:
    """The columns, and how many levels each has."""
    return table.schema, tuple(map(Tensor.numel, table.categorical.categories))


def rarest_level(table: Any) -> float:
    """How many rows have it. Gaps count as a level: AutoGluon turns a level of one row into one."""
    sizes = torch.tensor([each.numel() for each in table.categorical.categories], dtype=torch.long)
    if not sizes.any():
        return float("inf")
    codes, starts = table.categorical.code, (sizes.cumsum(0) - sizes).to(table.device)
    levels = torch.bincount((codes + starts)[codes >= 0], minlength=int(sizes.sum()))
    gaps = (codes < 0).sum(0)
    return int(torch.cat([levels, gaps[gaps > 0]]).min())


def level_encoder(recipe: Any) -> Any:
    """The recipe's steps from categories to numbers, or None if they are not the known ones."""
    steps = _categorical_steps(recipe)
    for count, step in enumerate(steps, 1):
        name = type(getattr(step, "processor", step)).__name__
        if name == "ToNumerical":
            return sdm.processing.Sequential(*steps[:count])
        if name not in _READ_LEVELS:
            break
    return None


def fitted_levels(recipe: Any, default: Any) -> list[Tensor] | None:
    """Each categorical column's, or None for a recipe that may read more than their order."""
    steps = _categorical_steps(recipe)
    if not (steps and _processor_names(recipe) <= _processor_names(default)):
        return None
    return [*next(iter(steps[0]._categories), ())] if hasattr(steps[0], "_categories") else None


def _processor_names(recipe: Any) -> set[str]:
    parts = recipe.features, recipe.target, recipe.output
    return {type(each).__name__ for part in parts for each in part.modules()}


def _categorical_steps(recipe: Any) -> list[Any]:
    sequential, dispatch = sdm.processing.Sequential, sdm.processing.StypeDispatch
    first = next(iter(recipe.features)) if isinstance(recipe.features, sequential) else None
    if not isinstance(first, dispatch) or _CATEGORICAL not in first.processors:
        return []
    branch = first.processors[_CATEGORICAL]
    return list(branch) if isinstance(branch, sequential) else []


@dataclass(frozen=True)
class Unpack:
    """Takes the encoder's place in a recipe, and gives what the encoder gave beforehand."""

    steps: int
    columns: tuple[str, ...]
    dtype: torch.dtype

    def __call__(self, table: Any) -> Any:
        numbers = table.categorical.code.view(self.dtype)
        return sdm.TableTensor(columns={_NUMERICAL: self.columns}, numerical=numbers)

    def put_into(self, recipe: Any) -> None:
        rest = _categorical_steps(recipe)[self.steps :]
        branches = next(iter(recipe.features)).processors
        branches[_CATEGORICAL] = sdm.processing.Sequential(self, *rest)


class Levels:
    """A fitted encoder. The tables that it gives differ in their widths alone: their columns are
    named by position, and their categories are the encoded numbers, bit for bit."""

    def __init__(self, encoder: Any, context: Any) -> None:
        self._encoder, self._schema = copy.deepcopy(encoder), context.schema
        encoded = self._run(self._encoder.fit_transform, context)
        self.context = self._pack(context, encoded)
        # The network is told which columns were categories, by name. A level's count is none.
        given = set(context.columns[_CATEGORICAL])
        pairs = zip(self.context.columns[_CATEGORICAL], encoded.columns[_NUMERICAL], strict=True)
        columns = tuple(name if old in given else f"added_{name}" for name, old in pairs)
        self.unpack = Unpack(len(encoder), columns, encoded.dtype)

    @staticmethod
    def can_encode(table: Any) -> bool:
        return bool(table.columns[_CATEGORICAL]) and table.dtype in _CODE_TYPES

    def encode(self, query: Any) -> Any:
        if query.schema != self._schema:
            raise ValueError("Expected context and query features to share the same schema")
        return self._pack(query, self._run(self._encoder.transform, query))

    @staticmethod
    def _run(step: Callable[[Any], Any], table: Any) -> Any:
        with torch.autocast(table.device.type, enabled=False):
            return step(table.select_stypes(_CATEGORICAL))

    @staticmethod
    def _pack(table: Any, encoded: Any) -> Any:
        codes = encoded.numerical.view(_CODE_TYPES[encoded.dtype])
        packed = sdm.CategoricalTensor(codes, [codes.new_empty(0)] * codes.size(-1))
        return sdm.TableTensor(numerical=table.numerical, categorical=packed)


STAGES = [(Levels, name, "recipe") for name in ("__init__", "encode")]
"""For a profile: the recipe's steps that run ahead of it."""
