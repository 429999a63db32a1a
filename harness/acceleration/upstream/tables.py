"""structured-data-models' tables, and the text in them and in a fitted state."""

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import sdm
import torch
from torch import Tensor

from harness.acceleration.upstream.misfit import Part, serves
from harness.acceleration.upstream.model import recipe_in

NUMERICAL, CATEGORICAL = "numerical", "categorical"


@serves(Part.LEVELS)
def is_plain(table: Any) -> bool:
    """One table of numbers and categories, as a data frame gives it."""
    return (
        isinstance(table, sdm.TableTensor)
        and table.dim() == 2
        and table.active_stypes <= {NUMERICAL, CATEGORICAL}
    )


@serves(Part.LEVELS)
def schema(table: Any) -> Hashable:
    """The columns, and how many levels each has."""
    return table.schema, tuple(map(Tensor.numel, table.categorical.categories))


@serves(Part.LEVELS)
def rarest_level(table: Any) -> float:
    """How many rows have it. Gaps count as a level: AutoGluon turns a level of one row into one."""
    sizes = torch.tensor([each.numel() for each in table.categorical.categories], dtype=torch.long)
    if not sizes.any():
        return float("inf")
    codes, starts = table.categorical.code, (sizes.cumsum(0) - sizes).to(table.device)
    levels = torch.bincount((codes + starts)[codes >= 0], minlength=int(sizes.sum()))
    gaps = (codes < 0).sum(0)
    return int(torch.cat([levels, gaps[gaps > 0]]).min())


def is_text(tensor: Any) -> bool:
    return isinstance(tensor, sdm.StringTensor)


@serves(Part.TEXT)
def text_categories(table: Any) -> dict[str, Tensor]:
    if not isinstance(table, sdm.TableTensor):
        return {}
    columns = zip(table.columns[sdm.Stype.categorical], table.categorical.categories, strict=True)
    return {name: categories for name, categories in columns if is_text(categories)}


@serves(Part.TEXT)
def text_columns(table: Any) -> list[bool]:
    """Whether each categorical column holds text."""
    is_table = isinstance(table, sdm.TableTensor)
    return [*map(is_text, table.categorical.categories)] if is_table else []


@serves(Part.TEXT)
def recode_table(table: Any, encode: Callable[[Tensor], Tensor]) -> Any:
    if not text_categories(table):
        return table
    categories = [encode(each) if is_text(each) else each for each in table.categorical.categories]
    return table.replace_blocks(
        categorical=sdm.CategoricalTensor(table.categorical.code, categories)
    )


@serves(Part.TEXT)
def rename_numerical(table: Any, names: Mapping[str, str]) -> Any:
    renamed = [names.get(name, name) for name in table.columns[sdm.Stype.numerical]]
    return sdm.TableTensor(columns={sdm.Stype.numerical: renamed}, numerical=table.numerical)


@serves(Part.TEXT)
def has_text_classes(state: Any) -> bool:
    return is_text(state[0]["classes"])


@serves(Part.TEXT)
def text_in_state(state: Any) -> list[Tensor]:
    return [tensor for tensor in _state_tensors(state) if is_text(tensor)]


@serves(Part.TEXT)
def recode_state(state: Any, encode: Callable[[Tensor], Tensor]) -> Any:
    """A copy that shares all its tensors but the text."""
    memo = {id(each): encode(each) if is_text(each) else each for each in _state_tensors(state)}
    return copy.deepcopy(state, memo)


def _state_tensors(state: Any) -> list[Tensor]:
    recipe = recipe_in(state)
    return [*_tensors_in(state), *recipe.features.buffers(), *recipe.target.buffers()]


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(item)
