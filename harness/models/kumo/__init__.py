"""NVIDIA's KumoTabular."""

from harness.models.base import Checkpoints, ModelSpec

SPEC = ModelSpec(
    title="KumoTabular",
    engine="harness.models.kumo.engine.KumoEngine",
    engine_aliases=("harness.engines.kumo.KumoEngine",),
    sizes=("small", "medium", "large"),
    checkpoints=Checkpoints(
        "nvidia/Kumo-Tabular",
        "v1.0.1",
        {"classification": "{size}/classifier.pt", "regression": "{size}/regressor.pt"},
    ),
    needs_sdm=True,
)
