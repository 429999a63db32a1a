"""TabICLv2, as structured-data-models implements it."""

from harness.models.base import Checkpoints, ModelSpec

SPEC = ModelSpec(
    title="TabICLv2",
    engine="harness.models.tabiclv2.engine.TabICLv2Engine",
    checkpoints=Checkpoints(
        "jingang/TabICL",
        "main",
        {
            "classification": "tabicl-classifier-v2-20260212.ckpt",
            "regression": "tabicl-regressor-v2-20260212.ckpt",
        },
    ),
    needs_sdm=True,
)
