"""Numbers in place of text categories, which the model would sort and join on the host.

The default recipes use only the order and the equality of categories, and these keep both.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from harness.acceleration.upstream import tables

_FIRST = 2**40
"""Columns are named for classes, and no class's own name should pass for one of these numbers."""


class Vocabulary:
    def __init__(self, known: Iterable[Tensor]) -> None:
        """`known` are the training rows' categories. No other's order matters."""
        words = sorted({word for categories in known for word in categories.tolist()})
        self._ranks = {word: rank for rank, word in enumerate(words, _FIRST)}

    def encode(self, categories: Tensor) -> Tensor:
        ranks = [self._ranks.get(word, -1 - i) for i, word in enumerate(categories.tolist())]
        return torch.tensor(ranks, dtype=torch.int64, device=categories.device)

    def encode_table(self, table: Any) -> Any:
        return tables.recode_table(table, self.encode)

    def decode_columns(self, out: Any) -> Any:
        """A classification's columns are named for its classes."""
        return tables.rename_numerical(out, {str(rank): word for word, rank in self._ranks.items()})
