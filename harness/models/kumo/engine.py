"""KumoTabular's engine."""

from typing import Any

import torch

from harness.engine import Weights
from harness.models.kumo import SPEC
from harness.models.sdm import Settings
from harness.models.sdm.engine import SdmEngine
from harness.upstream import sdm


class KumoEngine(SdmEngine):
    @staticmethod
    def build(task: str, settings: Settings, weights: Weights, device: torch.device) -> Any:
        size = settings.size or SPEC.sizes[0]
        return sdm.build("KumoTabular", task, weights, device, size=size, **settings.params)

    @staticmethod
    def batch_size(
        model: Any, context: Any, target: Any, estimators: int, memory: int
    ) -> int | str:
        return sdm.kumo_batch_size(model, context, target, estimators, memory)
