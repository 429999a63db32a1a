"""Numbers in place of text categories, which the model would sort and join on the host.

The default recipes use only the order and the equality of categories, and these keep both.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from harness.acceleration.upstream import model as sdm


class Vocabulary:
    def __init__(self, known: Iterable[Tensor]) -> None:
        """`known` are the training rows' categories. No other's order matters."""
        self._words = sorted({word for categories in known for word in categories.tolist()})
        self._ranks = {word: rank for rank, word in enumerate(self._words)}

    def encode(self, categories: Tensor) -> Tensor:
        ranks = [self._ranks.get(word, -1 - i) for i, word in enumerate(categories.tolist())]
        return torch.tensor(ranks, dtype=torch.int64, device=categories.device)

    def encode_table(self, table: Any) -> Any:
        return sdm.recode_table(table, self.encode)

    def decode_columns(self, out: Any) -> Any:
        """A classification's columns are named for its classes."""
        return sdm.rename_numerical(out, lambda name: self._words[int(name)])
