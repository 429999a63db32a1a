"""NVIDIA's KumoTabular."""

from harness.models import sdm
from harness.spec import Checkpoints

SPEC = sdm.spec(
    title="KumoTabular",
    engine="harness.models.kumo.engine.KumoEngine",
    sizes=("small", "medium", "large"),
    checkpoints=Checkpoints(
        "nvidia/Kumo-Tabular",
        "v1.0.1",
        {"classification": "{size}/classifier.pt", "regression": "{size}/regressor.pt"},
    ),
    on_leaderboard=(
        "The leaderboard's KumoTabular entries are bagged, and predict from the key/value cache."
    ),
)
