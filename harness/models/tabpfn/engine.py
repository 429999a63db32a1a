"""The engine of TabPFN."""

import os
from pathlib import Path
from typing import Any, ClassVar

os.environ.setdefault("TABPFN_DISABLE_TELEMETRY", "1")  # Older releases read it on import.

from tabpfn import TabPFNClassifier, TabPFNRegressor
from tabpfn.architectures import ARCHITECTURES

from harness.models.foundation.engine import FoundationEngine

_ARCHITECTURE = "tabpfn_v3_5"


class TabPFNEngine(FoundationEngine):
    estimators: ClassVar = {"classification": TabPFNClassifier, "regression": TabPFNRegressor}
    seeded_file = "tabpfn-v3.5-seeded.ckpt"  # tabpfn reads the version from the name.

    @staticmethod
    def network(task: str, sizes: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        architecture = ARCHITECTURES[_ARCHITECTURE]
        config = {"max_num_classes": 10, "num_buckets": 5000, **sizes}
        parsed, unknown = architecture.parse_config(config)
        if unknown:
            raise TypeError(f"TabPFN has no {min(unknown)}")
        beside = {"architecture_name": _ARCHITECTURE, "config": config}
        return architecture.get_architecture(parsed), beside

    @staticmethod
    def arguments(checkpoint: Path, kv_cache: bool) -> dict[str, Any]:
        return {
            "model_path": checkpoint,
            "random_state": 0,
            "fit_mode": "fit_with_cache" if kv_cache else "fit_preprocessors",
            "ignore_pretraining_limits": True,
        }
