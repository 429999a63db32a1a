"""The recipe's `AlignCategories` on all columns at once. The model's own takes some 20 operators
and a wait for the device for each column, which is seconds on a wide table.

Private names: `_fit_columns` and `_align_to_categories`, which it overrides.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import sdm
import torch
from torch import Tensor

from harness.acceleration.upstream.misfit import Part, serves

_NUMBERS = (torch.int8, torch.int16, torch.int32, torch.int64, torch.float32, torch.float64)
_MIN_COLUMNS = 4
"""For each type of level. With fewer, the model's own step takes no more operators."""


class AlignCategories(sdm.processing.AlignCategories):
    device_type = "cuda"

    @serves(Part.ALIGNMENT)
    def _fit_columns(self, table: Any, *, align_codes: bool) -> Any:
        codes, levels = table.categorical.code, table.categorical.categories
        groups = self._groups(codes, levels) if self.sort_by == "value" else None
        if not groups:
            return super()._fit_columns(table, align_codes=align_codes)
        fitted: dict[int, Tensor] = {}
        aligned = _new_codes(codes)
        for columns, flat in groups:
            index = torch.tensor(columns, device=codes.device)
            seen, aligned[..., index] = _fit(flat, codes[..., index], self.min_frequency)
            fitted.update(zip(columns, seen, strict=True))
        in_order = tuple(fitted[column] for column in range(len(levels)))
        return (in_order,), aligned if align_codes else None

    @serves(Part.ALIGNMENT)
    def _align_to_categories(self, table: Any, fitted_categories: Any) -> Any:
        codes, levels = table.categorical.code, table.categorical.categories
        known = [*fitted_categories[0]] if len(fitted_categories) == 1 else []
        alike = [*map(_form, levels)] == [*map(_form, known)]
        groups = self._groups(codes, known) if alike else None
        if not groups:
            return super()._align_to_categories(table, fitted_categories)
        aligned = _new_codes(codes)
        for columns, fitted in groups:
            index = torch.tensor(columns, device=codes.device)
            given = _Levels([levels[column] for column in columns])
            aligned[..., index] = _match(given, fitted, codes[..., index])
        categorical = sdm.CategoricalTensor(aligned[0], known)
        return ((table if codes.dim() == 2 else table[0]).replace_blocks(categorical=categorical),)

    def _groups(
        self, codes: Tensor, levels: Sequence[Tensor]
    ) -> list[tuple[list[int], "_Levels"]] | None:
        """The columns of each type, if this is one table on the GPU with numbers for levels."""
        if codes.device.type != self.device_type or codes.shape[:-2] not in ((), (1,)):
            return None
        by_type: dict[torch.dtype, list[int]] = {}
        for column, each in enumerate(levels):
            if type(each) is not Tensor or each.dtype not in _NUMBERS or not each.numel():
                return None
            by_type.setdefault(each.dtype, []).append(column)
        if len(levels) < _MIN_COLUMNS * len(by_type):
            return None
        groups = [(own, _Levels([levels[column] for column in own])) for own in by_type.values()]
        return groups if all(flat.has_one_order() for _, flat in groups) else None


def _form(levels: Tensor) -> tuple[Any, ...]:
    return type(levels), levels.dtype, levels.numel() > 0


def _fit(flat: "_Levels", codes: Tensor, min_frequency: int) -> tuple[Sequence[Tensor], Tensor]:
    """Each column's levels that occur often enough, in order, and the codes for those."""
    places, present = flat.places(codes), codes >= 0
    counts = torch.zeros_like(flat.columns)
    counts.scatter_add_(0, places.flatten(), present.flatten().long())
    order = flat.values.argsort(stable=True)
    order = order[flat.columns[order].argsort(stable=True)]
    observed = counts[order] >= min_frequency
    sizes = torch.zeros_like(flat.starts).scatter_add_(0, flat.columns, observed.long())
    ranks = observed.cumsum(0) - 1 - (sizes.cumsum(0) - sizes)[flat.columns]
    lookup = torch.zeros_like(order).scatter_(0, order, torch.where(observed, ranks, -1))
    return flat.values[order][observed].split(sizes.tolist()), _recoded(codes, lookup[places])


def _match(given: "_Levels", fitted: "_Levels", codes: Tensor) -> Tensor:
    # A level's rank among all fitted ones is small enough to share an integer with its column.
    ordered = fitted.values.sort().values
    keys, order = fitted.keys(ordered).sort(stable=True)
    found = order[torch.searchsorted(keys, given.keys(ordered)).clamp(max=len(keys) - 1)]
    same = (fitted.values[found] == given.values) & (fitted.columns[found] == given.columns)
    lookup = torch.where(same, found - fitted.starts[given.columns], -1)
    return _recoded(codes, lookup[given.places(codes)])


class _Levels:
    """Those of all columns, end to end."""

    def __init__(self, levels: Sequence[Tensor]) -> None:
        self.values = torch.cat(list(levels))
        ends = [*itertools.accumulate(map(Tensor.numel, levels))]
        self.starts = torch.tensor([0, *ends[:-1]], device=self.values.device)
        positions = torch.arange(ends[-1], device=self.values.device)
        self.columns = torch.searchsorted(self.starts, positions, right=True) - 1

    def has_one_order(self) -> bool:
        """Where a sort puts NaN, or a zero beside its negative, is the sort's own choice."""
        if not self.values.is_floating_point():
            return True
        return not (self.values.isnan() | ((self.values == 0) & self.values.signbit())).any()

    def places(self, codes: Tensor) -> Tensor:
        """Where each code's level stands. A gap points at its column's first."""
        return codes.clamp_min(0) + self.starts

    def keys(self, ordered: Tensor) -> Tensor:
        return self.columns * (len(ordered) + 1) + torch.searchsorted(ordered, self.values)


def _recoded(codes: Tensor, found: Tensor) -> Tensor:
    return torch.where(codes >= 0, found, -1).to(codes.dtype)


def _new_codes(codes: Tensor) -> Tensor:
    """In the layout that the model's own step gives."""
    return torch.full_like(codes if codes.dim() == 3 else codes.unsqueeze(0), -1)


@serves(Part.ALIGNMENT)
def swap(recipe: Any, fused: bool) -> None:
    classes = sdm.processing.AlignCategories, AlignCategories
    old, new = classes if fused else reversed(classes)
    for processor in recipe.features.modules():
        if type(processor) is old:
            processor.__class__ = new
