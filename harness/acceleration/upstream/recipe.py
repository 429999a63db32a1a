"""The parts of structured-data-models' recipes that `accelerate` runs apart from the rest.

Private name: `PowerTransform._optimize_lambdas`, half of the recipe's kernel launches.

Every name is looked up when it is used, so that a source without it can still be timed eagerly.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sdm
import torch
from torch import Tensor

from harness.acceleration.upstream import lookup
from harness.acceleration.upstream.code import fingerprint
from harness.acceleration.upstream.misfit import Misfit, Part, serves
from harness.acceleration.upstream.tables import CATEGORICAL, NUMERICAL, is_text

# They draw nothing and treat all estimators alike, so they may run ahead of the recipe.
_READ_LEVELS = {"AlignCategories", "AddCategoryCounts"}
_CODE_TYPES = {torch.float32: torch.int32, torch.float64: torch.int64}
# How `AlignCategories` fits and matches levels, by `code.fingerprint`. What it does depends on the
# data, so no trace of its operators could show that it is the same.
ALIGNMENT_METHODS, ALIGNMENT = ("_fit_columns", "_align_to_categories"), "f0a5003fa0828092"


def require_known_alignment(part: Part) -> None:
    kind = getattr(sdm.processing, "AlignCategories", object)
    if alignment_code(kind, *filter(callable, vars(kind).values())) != ALIGNMENT:
        raise Misfit(part, "AlignCategories has other code than expected")


@functools.lru_cache(maxsize=4)
def alignment_code(kind: type, *methods: Any) -> str | None:
    """`methods` only key the cache, so that a patch is seen."""
    return fingerprint(*(getattr(kind, name, None) for name in ALIGNMENT_METHODS), owner=kind)


@serves(Part.SEARCH)
def power_searches(recipe: Any) -> list[Callable[..., Tensor]]:
    return [processor._optimize_lambdas for processor in _power_transforms(recipe.features)]


@serves(Part.SEARCH)
def replace_power_searches(features: Any, searches: Sequence[Callable[..., Tensor]]) -> None:
    for processor, search in zip(_power_transforms(features), searches, strict=True):
        processor._optimize_lambdas = search


@serves(Part.SEARCH)
def restore_power_searches(features: Any) -> None:
    """A fitted recipe searches no more, and so may be stored or copied as any other."""
    for processor in features.modules():
        vars(processor).pop("_optimize_lambdas", None)


def _power_transforms(features: Any) -> list[Any]:
    return [each for each in features.modules() if isinstance(each, sdm.processing.PowerTransform)]


@serves(Part.RECIPE_FIT)
def divert_fit(recipe: Any, fit: Callable[..., tuple[Any, Any]]) -> None:
    """The recipe's next fit of its features calls `fit(features, ...)`, which returns them fitted,
    beside the transformed table."""
    features = recipe.features

    def diverted(*args: Any, **kwargs: Any) -> Any:
        undivert_fit(features)
        fitted, table = fit(features, *args, **kwargs)
        vars(features).update(vars(fitted))
        return table

    if not callable(getattr(features, "fit_transform_ensemble", None)):
        raise Misfit(Part.RECIPE_FIT, "a recipe's features have no fit_transform_ensemble")
    features.fit_transform_ensemble = diverted


def undivert_fit(features: Any) -> None:
    vars(features).pop("fit_transform_ensemble", None)


@serves(Part.RECIPE_FIT)
def fit_features(features: Any, *args: Any, **kwargs: Any) -> Any:
    return features.fit_transform_ensemble(*args, **kwargs)


@serves(Part.LEVELS)
def level_encoder(recipe: Any) -> Any:
    """The recipe's steps from categories to numbers."""
    steps = _categorical_steps(recipe)
    for count, step in enumerate(steps, 1):
        name = _name_of(step)
        if name == "ToNumerical":
            return sdm.processing.Sequential(*steps[:count])
        if name not in _READ_LEVELS:
            break
    raise Misfit(Part.LEVELS, "the recipe has other steps for categories than expected")


def _name_of(step: Any) -> str:
    return type(getattr(step, "processor", step)).__name__


def require_lookup(encoder: Any) -> None:
    lookup.require_known_steps([_name_of(step) for step in encoder])


@serves(Part.TEXT)
def fitted_text_columns(recipe: Any, default: Any) -> list[bool] | None:
    """Whether each categorical column held text. None if the recipe may read more than order."""
    steps = _categorical_steps(recipe)
    if not (steps and _processor_names(recipe) <= _processor_names(default)):
        return None
    # Its buffers are one flag, which has no dimension, and each column's levels.
    return [is_text(each) for each in steps[0].buffers() if each.dim()]


def _processor_names(recipe: Any) -> set[str]:
    parts = recipe.features, recipe.target, recipe.output
    return {type(each).__name__ for part in parts for each in part.modules()}


def _categorical_steps(recipe: Any) -> list[Any]:
    sequential, dispatch = sdm.processing.Sequential, sdm.processing.StypeDispatch
    first = next(iter(recipe.features)) if isinstance(recipe.features, sequential) else None
    if not isinstance(first, dispatch) or CATEGORICAL not in first.processors:
        return []
    branch = first.processors[CATEGORICAL]
    return list(branch) if isinstance(branch, sequential) else []


@dataclass(frozen=True)
class Unpack:
    """Takes the encoder's place in a recipe, and gives what the encoder gave beforehand."""

    steps: int
    columns: tuple[str, ...]
    dtype: torch.dtype

    @serves(Part.LEVELS)
    def __call__(self, table: Any) -> Any:
        numbers = table.categorical.code.view(self.dtype)
        return sdm.TableTensor(columns={NUMERICAL: self.columns}, numerical=numbers)

    @serves(Part.LEVELS)
    def put_into(self, recipe: Any) -> None:
        rest = _categorical_steps(recipe)[self.steps :]
        branches = next(iter(recipe.features)).processors
        branches[CATEGORICAL] = sdm.processing.Sequential(self, *rest)


class Levels:
    """A fitted encoder. The tables that it gives differ in their widths alone: their columns are
    named by position, and their categories are the encoded numbers, bit for bit."""

    @serves(Part.LEVELS)
    def __init__(self, encoder: Any, context: Any, with_lookup: bool) -> None:
        self._encoder, self._schema = copy.deepcopy(encoder), context.schema
        generator = torch.Generator(context.device)
        unused = generator.get_state()
        fit = functools.partial(self._encoder.fit_transform, generator=generator)
        encoded = self._run(fit, context)
        if not torch.equal(generator.get_state(), unused):
            raise Misfit(Part.LEVELS, "the recipe's steps for categories draw random numbers")
        self._lookup = lookup.Lookup(context, encoded) if with_lookup else None
        self.context = self._pack(context, encoded.numerical)
        # The network is told which columns were categories, by name. A level's count is none.
        given = set(context.columns[CATEGORICAL])
        pairs = zip(self.context.columns[CATEGORICAL], encoded.columns[NUMERICAL], strict=True)
        columns = tuple(name if old in given else f"added_{name}" for name, old in pairs)
        self.unpack = Unpack(len(encoder), columns, encoded.dtype)

    @staticmethod
    @serves(Part.LEVELS)
    def can_encode(table: Any) -> bool:
        return bool(table.columns[CATEGORICAL]) and table.dtype in _CODE_TYPES

    def encode(self, query: Any) -> Any:
        if query.schema != self._schema:
            raise ValueError("Expected context and query features to share the same schema")
        return self._encode(query)

    @serves(Part.LEVELS)
    def _encode(self, query: Any) -> Any:
        numbers = self._lookup.numbers(query) if self._lookup else None
        if numbers is None:
            numbers = self._run(self._encoder.transform, query).numerical
        return self._pack(query, numbers)

    @staticmethod
    def _run(step: Callable[[Any], Any], table: Any) -> Any:
        with torch.autocast(table.device.type, enabled=False):
            return step(table.select_stypes(CATEGORICAL))

    @staticmethod
    def _pack(table: Any, numbers: Tensor) -> Any:
        codes = numbers.view(_CODE_TYPES[numbers.dtype])
        packed = sdm.CategoricalTensor(codes, [codes.new_empty(0)] * codes.size(-1))
        return sdm.TableTensor(numerical=table.numerical, categorical=packed)


STAGES = [(Levels, name, "recipe") for name in ("__init__", "encode")]
"""For a profile: the recipe's steps that run ahead of it."""
