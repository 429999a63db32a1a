"""Folds a wide table's names and categories into a few values, which a cache can key quickly."""

import json
from typing import NamedTuple

import torch
from torch import Tensor

from harness.upstream.sdm import Blocks

# Up to here, a cache's walk over each column's name and categories takes a few milliseconds.
_MAX_LOOSE_COLUMNS = 256


class Packed(NamedTuple):
    columns: str
    """As JSON: the names, each column's place in `categories`, and the lengths to cut those to."""
    numerical: Tensor
    codes: Tensor
    categories: tuple[Tensor, ...]
    """One for each type, since a cast could merge two categories."""


def pack(blocks: Blocks) -> Blocks | Packed:
    names = blocks.numerical_names, blocks.categorical_names
    if sum(map(len, names)) <= _MAX_LOOSE_COLUMNS:
        return blocks
    if any(type(categories) is not Tensor for categories in blocks.categories):
        return blocks  # No graph takes text, and the cache will say so.
    by_type: dict[torch.dtype, list[Tensor]] = {}
    for categories in blocks.categories:
        by_type.setdefault(categories.dtype, []).append(categories)
    types = list(by_type)
    places = [types.index(categories.dtype) for categories in blocks.categories]
    lengths = [[categories.numel() for categories in group] for group in by_type.values()]
    joined = tuple(torch.cat(group) for group in by_type.values())
    return Packed(json.dumps([*names, places, lengths]), blocks.numerical, blocks.codes, joined)


def unpack(packed: Blocks | Packed) -> Blocks:
    if isinstance(packed, Blocks):
        return packed
    numerical_names, categorical_names, places, lengths = json.loads(packed.columns)
    groups = [iter(joined.split(n)) for joined, n in zip(packed.categories, lengths, strict=True)]
    categories = tuple(next(groups[place]) for place in places)
    return Blocks(
        tuple(numerical_names), tuple(categorical_names), packed.numerical, packed.codes, categories
    )
