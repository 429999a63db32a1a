"""Hands a replay's results to the caller, sharing memory just as eager's would."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphcache.errors import Declined
from graphcache.tensors.layout import Layout, copy_all, storage_of


class _View(NamedTuple):
    source: int
    """Among the inputs, the weights and the copies, in that order."""
    form: tuple[Any, ...] | None
    """Its shape, strides and distance from the source's start. None for the source itself."""


class Outputs:
    """A view of an input or a weight stays one. All else is copied, once for each storage."""

    def __init__(
        self, results: Sequence[Tensor], inputs: Sequence[Tensor], weights: Sequence[Tensor]
    ) -> None:
        sources = [*inputs, *weights]
        outside = {storage_of(tensor): i for i, tensor in enumerate(sources) if tensor.numel()}
        places = {id(tensor): i for i, tensor in enumerate(sources)}
        self._weights = weights
        self._spans: list[tuple[int, int, int]] = []
        """The result through which to reach a stretch of memory, its length and its start."""
        views, groups = {}, defaultdict(list)
        for index, tensor in enumerate(results):
            storage = storage_of(tensor) if tensor.numel() else -1 - index
            if id(tensor) in places:
                views[index] = _View(places[id(tensor)], None)
            elif storage not in outside:
                groups[storage, tensor.dtype].append(index)
            elif (source := sources[outside[storage]]).dtype == tensor.dtype:
                views[index] = _View(outside[storage], _form(tensor, int(source.storage_offset())))
            else:
                raise Declined("returns an input or a weight as a view of another type")
        for members in groups.values():
            bounds = [Layout.of(results[index]).bounds(results[index]) for index in members]
            start, stop = min(low for low, _ in bounds), max(high for _, high in bounds)
            for index in members:
                views[index] = _View(len(sources) + len(self._spans), _form(results[index], start))
            self._spans.append((members[0], stop - start, start))
        self._views = [views[index] for index in range(len(results))]

    def collect(self, results: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
        spans = [results[i].as_strided((size,), (1,), start) for i, size, start in self._spans]
        copies = [torch.empty_like(span) for span in spans]
        copy_all(copies, spans)
        sources, found = [*inputs, *self._weights, *copies], []
        for place, form in self._views:
            source = sources[place]
            if form is not None:
                source = source.as_strided(form[0], form[1], source.storage_offset() + form[2])
            found.append(source)
        return found


def _form(tensor: Tensor, start: int) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset() - start if tensor.numel() else 0
