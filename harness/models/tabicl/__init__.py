"""Inria's TabICL, from its own package."""

from harness.models import foundation
from harness.spec import Checkpoints, Package

SPEC = foundation.spec(
    title="TabICL",
    engine="harness.models.tabicl.engine.TabICLEngine",
    package=Package("tabicl", "tabicl", tested=">=2.2,<2.3"),
    checkpoints=Checkpoints(
        "jingang/TabICL",
        "main",
        {
            "classification": "tabicl-classifier-v2-20260212.ckpt",
            "regression": "tabicl-regressor-v2-20260212.ckpt",
        },
    ),
)
