"""KumoTabular's engine."""

from typing import Any

import torch

from harness.assets.weights import Weights
from harness.config import Model
from harness.models.kumo import SPEC
from harness.models.sdm.engine import SdmEngine
from harness.upstream import sdm


class KumoEngine(SdmEngine):
    @staticmethod
    def build(task: str, settings: Model, weights: Weights, device: torch.device) -> Any:
        return sdm.build("KumoTabular", task, weights, device, size=settings.size or SPEC.sizes[0])

    @staticmethod
    def batch_size(
        model: Any, context: Any, target: Any, estimators: int, memory: int
    ) -> int | str:
        return sdm.kumo_batch_size(model, context, target, estimators, memory)
