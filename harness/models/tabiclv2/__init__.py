"""TabICLv2, as structured-data-models implements it."""

from harness.models import sdm
from harness.spec import Checkpoints

SPEC = sdm.spec(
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
)
