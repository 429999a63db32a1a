"""The engine of TabICL.

Private name: `tabicl._model.tabicl.TabICL`, the network, which only seeded weights need.
"""

from pathlib import Path
from typing import Any, ClassVar

from tabicl import TabICLClassifier, TabICLRegressor

from harness.models.foundation.engine import FoundationEngine


class TabICLEngine(FoundationEngine):
    estimators: ClassVar = {"classification": TabICLClassifier, "regression": TabICLRegressor}
    seeded_file = "tabicl-seeded-{task}.ckpt"

    @staticmethod
    def network(task: str, sizes: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        from tabicl._model.tabicl import TabICL

        config = {"max_classes": 10 if task == "classification" else 0, "zero_init": False, **sizes}
        return TabICL(**config), {"config": config}

    @staticmethod
    def arguments(checkpoint: Path, kv_cache: bool) -> dict[str, Any]:
        return {"model_path": checkpoint, "allow_auto_download": False, "kv_cache": kv_cache}
