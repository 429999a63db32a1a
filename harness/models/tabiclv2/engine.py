"""TabICLv2's engine."""

from typing import Any

import torch

from harness.engine import Weights
from harness.models.sdm import Settings
from harness.models.sdm.engine import SdmEngine
from harness.upstream import sdm

# The package has no estimate for this model. These are generous, from the network's widths:
# four fp32 copies of a cell's 128 channels, and a row's keys and values in 12 layers of 512.
_CELL_BYTES = 4 * 4 * 128
_ROW_BYTES = 4 * 2 * 12 * 512


class TabICLv2Engine(SdmEngine):
    @staticmethod
    def build(task: str, settings: Settings, weights: Weights, device: torch.device) -> Any:
        return sdm.build("TabICLv2", task, weights, device, **settings.params)

    @staticmethod
    def batch_size(
        model: Any, context: Any, target: Any, estimators: int, memory: int
    ) -> int | str:
        rows, columns = context.shape
        return max(1, min(estimators, memory // 2 // (rows * (columns * _CELL_BYTES + _ROW_BYTES))))
