"""The fitted steps from categories to numbers, as one table with a row for each level.

The model's own steps wait for the device once for each column, which is most of a replayed
prediction. They give every row of a level the same numbers, so the training rows show them all.
"""

import functools
from collections.abc import Sequence
from typing import Any

import sdm
import torch
from torch import Tensor

from harness.acceleration.upstream.code import fingerprint
from harness.acceleration.upstream.misfit import Misfit, Part, serves
from harness.acceleration.upstream.tables import CATEGORICAL, NUMERICAL, is_text

_ORDERS = (
    ["AlignCategories", "ToNumerical"],
    ["AlignCategories", "AddCategoryCounts", "ToNumerical"],
)
# Of those steps' code, by `code.fingerprint`. Other code might look at more than a row's level.
STEPS_CODE = "06c5e7e16822fe1e6d625ea1"
_COUNT_SUFFIX = "__count"
# What the steps give a missing value where the training rows have none.
_GAP_CODE, _GAP_COUNT = -1.0, 0.0


def require_known_steps(names: list[str]) -> None:
    kinds = [getattr(sdm.processing, name, object) for name in _ORDERS[-1]]
    methods = (each for kind in kinds for each in vars(kind).values() if callable(each))
    if names not in _ORDERS or steps_code(tuple(kinds), *methods) != STEPS_CODE:
        raise Misfit(Part.LOOKUP, "the steps for categories have other code than expected")


@functools.lru_cache(maxsize=4)
def steps_code(kinds: tuple[type, ...], *methods: Any) -> str:
    """`methods` only key the cache, so that a patch is seen."""
    entries = ("transform", "fit_transform", "fit_transform_ensemble")
    found = (fingerprint(*(getattr(k, name, None) for name in entries), owner=k) for k in kinds)
    return "".join((each or "")[:8] for each in found)


class Lookup:
    @serves(Part.LOOKUP)
    def __init__(self, context: Any, encoded: Any) -> None:
        """`encoded` is what the steps made of the categorical columns of `context`."""
        levels, codes = context.categorical.categories, context.categorical.code
        self._types = [_type_of(each) for each in levels]
        # The table's first row is for missing values, and for levels that no training row has.
        self._rows = [{level: row for row, level in enumerate(each, 1)} for each in _read(levels)]
        self._is_clear = all(map(_are_distinct, self._rows, levels))
        columns = {name: number for number, name in enumerate(context.columns[CATEGORICAL])}
        names, numbers = encoded.columns[NUMERICAL], encoded.numerical
        sources = [columns[x if x in columns else x.removesuffix(_COUNT_SUFFIX)] for x in names]
        self._sources = torch.tensor(sources, device=codes.device)
        places = {name: number for number, name in enumerate(names)}
        aligned = numbers[:, [places[name] for name in columns]]
        # A level that is too rare is taken for a missing value.
        rows = torch.where(aligned == _GAP_CODE, 0, codes.long() + 1)[:, self._sources]
        gaps = numbers.new_tensor([_GAP_CODE if x in columns else _GAP_COUNT for x in names])
        table = gaps.repeat(max(map(Tensor.numel, levels)) + 1, 1).scatter_(0, rows, numbers)
        seen = torch.zeros_like(table, dtype=torch.bool).scatter_(0, rows, True)
        self._table = torch.where(seen, table, table[0])

    @serves(Part.LOOKUP)
    def numbers(self, query: Any) -> Tensor | None:
        """None where the model's own comparison of levels might not be Python's."""
        levels, codes = query.categorical.categories, query.categorical.code
        if not self._is_clear or [_type_of(each) for each in levels] != self._types:
            return None
        starts: list[int] = []
        rows: list[int] = []
        for known, given in zip(self._rows, _read(levels), strict=True):
            rows.append(0)  # Where a missing value's code of -1 points.
            starts.append(len(levels) + len(rows))
            rows += [known.get(level, 0) for level in given]
        index = torch.tensor(starts + rows, device=codes.device)
        found = index[codes.clamp_min(-1) + index[: len(levels)]]
        return self._table.gather(0, found[:, self._sources])


def _type_of(levels: Tensor) -> Any:
    return str if is_text(levels) else (type(levels), levels.dtype)


def _are_distinct(rows: dict[Any, int], levels: Tensor) -> bool:
    """A zero beside its negative is one key, and NaN equals nothing."""
    return len(rows) == levels.numel() and all(level == level for level in rows)


def _read(levels: Sequence[Tensor]) -> list[list[Any]]:
    """With one wait for the device for each type of number, and not for each column."""
    found: dict[int, list[Any]] = {}
    by_type: dict[torch.dtype, list[int]] = {}
    for column, each in enumerate(levels):
        if type(each) is Tensor:
            by_type.setdefault(each.dtype, []).append(column)
        else:
            found[column] = each.tolist()
    for columns in by_type.values():
        values, start = torch.cat([levels[column] for column in columns]).tolist(), 0
        for column in columns:
            stop = start + levels[column].numel()
            found[column], start = values[start:stop], stop
    return [found[column] for column in range(len(levels))]
