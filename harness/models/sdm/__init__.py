"""What the models of structured-data-models share. Only workers import the files beside this."""

import enum
from typing import Any

from harness.spec import ModelSpec, Package


class Inference(enum.StrEnum):
    """The ways to predict. They differ in what counts as fitting."""

    FITTED_RECIPE = "fitted_recipe"
    STATELESS = "stateless"
    KV_CACHE = "kv_cache"


PACKAGE = Package("structured-data-models", "sdm", tested=">=0.2.0,<=0.4.0")
SETTINGS = ("num_estimators", "estimator_batch_size", "precision", "attention", "params")
NVIDIA_BATCHES = "nvidia"
WAYS = {
    Inference.FITTED_RECIPE.value: (
        "fit time is the recipe's fit on the training rows; inference time is its transform of "
        "the test rows and the network on all rows"
    ),
    Inference.STATELESS.value: (
        "fit time is only the upload of the training rows; inference time is the recipe's fit "
        "and transform, and the network on all rows"
    ),
    Inference.KV_CACHE.value: (
        "fit time is the recipe's fit and the network on the training rows; inference time is "
        "the recipe's transform and the network on the test rows"
    ),
}
VARIANTS: dict[str, dict[str, Any]] = {
    "eager": {},
    "graph": {"graph": "network"},
    "graph_full": {"graph": "full"},
    "graph_fused": {"graph": "full", "fused": True},
}


def spec(**own: Any) -> ModelSpec:
    """The spec of a model whose engine is an `SdmEngine`."""
    return ModelSpec(
        package=PACKAGE,
        settings=SETTINGS,
        batch_rules=(NVIDIA_BATCHES,),
        ways=WAYS,
        has_graphs=True,
        variants=VARIANTS,
        **own,
    )
