"""The recipe's `AlignCategories` on all columns at once. The model's own takes some 20 operators
and a wait for the device for each column, which is seconds on a wide table. All is in integers.

Private names: `_fit_columns` and `_align_to_categories`, which it overrides.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import sdm
import torch
from torch import Tensor

from harness.acceleration.upstream.misfit import Part, serves

_INTEGERS = (torch.int8, torch.int16, torch.int32, torch.int64)
_MIN_COLUMNS = 2


class AlignCategories(sdm.processing.AlignCategories):
    device_type = "cuda"

    @serves(Part.ALIGNMENT)
    def _fit_columns(self, table: Any, *, align_codes: bool) -> Any:
        codes, levels = table.categorical.code, table.categorical.categories
        if not (self.sort_by == "value" and self._covers(codes, levels)):
            return super()._fit_columns(table, align_codes=align_codes)
        flat = _Levels(levels)
        places, present = flat.places(codes), codes >= 0
        counts = torch.zeros_like(flat.columns).scatter_add_(
            0, places.flatten(), present.flatten().long()
        )
        order = flat.values.argsort(stable=True)
        order = order[flat.columns[order].argsort(stable=True)]
        observed = counts[order] >= self.min_frequency
        sizes = torch.zeros_like(flat.starts).scatter_add_(0, flat.columns, observed.long())
        fitted = flat.values[order][observed].split(sizes.tolist())
        if not align_codes:
            return (fitted,), None
        ranks = observed.cumsum(0) - 1 - (sizes.cumsum(0) - sizes)[flat.columns]
        lookup = torch.zeros_like(order).scatter_(0, order, torch.where(observed, ranks, -1))
        return (fitted,), _recoded(codes, lookup[places])

    @serves(Part.ALIGNMENT)
    def _align_to_categories(self, table: Any, fitted_categories: Any) -> Any:
        codes, levels = table.categorical.code, table.categorical.categories
        known = [*fitted_categories[0]] if len(fitted_categories) == 1 else []
        if not (len(known) == len(levels) and self._covers(codes, [*levels, *known])):
            return super()._align_to_categories(table, fitted_categories)
        given, fitted = _Levels(levels), _Levels(known)
        # A level's rank among all fitted ones is small enough to share an integer with its column.
        ordered = fitted.values.sort().values
        keys, order = fitted.keys(ordered).sort(stable=True)
        found = order[torch.searchsorted(keys, given.keys(ordered)).clamp(max=len(keys) - 1)]
        same = (fitted.values[found] == given.values) & (fitted.columns[found] == given.columns)
        lookup = torch.where(same, found - fitted.starts[given.columns], -1)
        aligned = sdm.CategoricalTensor(_recoded(codes, lookup[given.places(codes)])[0], known)
        return ((table if codes.dim() == 2 else table[0]).replace_blocks(categorical=aligned),)

    def _covers(self, codes: Tensor, levels: Sequence[Tensor]) -> bool:
        """One table on the GPU, whose columns all have levels, and of one integer type."""
        return (
            codes.device.type == self.device_type
            and codes.shape[:-2] in ((), (1,))
            and codes.size(-1) >= _MIN_COLUMNS
            and levels[0].dtype in _INTEGERS
            and all(type(x) is Tensor and x.dtype == levels[0].dtype and len(x) for x in levels)
        )


class _Levels:
    """Those of all columns, end to end."""

    def __init__(self, levels: Sequence[Tensor]) -> None:
        self.values = torch.cat(list(levels))
        ends = [*itertools.accumulate(map(len, levels))]
        self.starts = torch.tensor([0, *ends[:-1]], device=self.values.device)
        positions = torch.arange(ends[-1], device=self.values.device)
        self.columns = torch.searchsorted(self.starts, positions, right=True) - 1

    def places(self, codes: Tensor) -> Tensor:
        """Where each code's level stands. A gap points at its column's first."""
        return codes.clamp_min(0) + self.starts

    def keys(self, ordered: Tensor) -> Tensor:
        return self.columns * (len(ordered) + 1) + torch.searchsorted(ordered, self.values)


def _recoded(codes: Tensor, found: Tensor) -> Tensor:
    """In the layout that the model's own step gives."""
    batched = codes if codes.dim() == 3 else codes.unsqueeze(0)
    return torch.empty_like(batched).copy_(torch.where(codes >= 0, found, -1))


@serves(Part.ALIGNMENT)
def swap(recipe: Any, fused: bool) -> None:
    classes = sdm.processing.AlignCategories, AlignCategories
    old, new = classes if fused else reversed(classes)
    for processor in recipe.features.modules():
        if type(processor) is old:
            processor.__class__ = new
