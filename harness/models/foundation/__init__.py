"""What pretrained networks behind scikit-learn's interface share. Workers alone import the rest."""

from dataclasses import dataclass, field
from typing import Any

from harness.schema import Count, Model
from harness.spec import ACCELERATED, ModelSpec

KV_CACHE = "kv_cache"
WAYS = {
    "fitted_preprocessors": (
        "fit time is the loading of the network and the preprocessors' fit; inference time is "
        "their transform and the network on all rows"
    ),
    KV_CACHE: (
        "fit time is the loading of the network, the preprocessors' fit and the network on the "
        "training rows; inference time is their transform and the network on the test rows"
    ),
}


@dataclass(kw_only=True)
class Settings(Model):
    num_estimators: Count = 8
    architecture: dict[str, Any] = field(default_factory=dict)
    """For seeded weights: the sizes in which the network differs from the package's defaults."""


def spec(**own: Any) -> ModelSpec:
    """The spec of a model whose engine is a `FoundationEngine`."""
    return ModelSpec(
        settings=Settings,
        ways=WAYS,
        serving_way=KV_CACHE,
        has_graphs=True,
        variants=ACCELERATED,
        **own,
    )
