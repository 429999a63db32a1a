"""What the models of structured-data-models share. Only workers import the files beside this."""

import enum
from dataclasses import dataclass
from typing import Annotated, Any

from harness.errors import InputError
from harness.schema import Count, Model, OneOf
from harness.spec import ModelSpec, Package


class Inference(enum.StrEnum):
    """The ways to predict. They differ in what counts as fitting."""

    FITTED_RECIPE = "fitted_recipe"
    STATELESS = "stateless"
    KV_CACHE = "kv_cache"


PACKAGE = Package("structured-data-models", "sdm", tested=">=0.2.0,<=0.4.0")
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


@dataclass(kw_only=True)
class Settings(Model):
    inference: str = Inference.FITTED_RECIPE.value
    num_estimators: Count = 8
    estimator_batch_size: int | str | None = None
    """A number, or `nvidia`. By default derived from the device's total memory."""
    precision: Annotated[str | None, OneOf("fp16", "bf16", "fp32")] = None
    """`fp16`, `bf16` or `fp32`. By default fp16 on a GPU, and fp32 on a CPU."""
    attention: Annotated[str, OneOf("auto", "flash", "cudnn")] = "auto"
    """The attention kernel: `auto`, `flash` or `cudnn`."""

    def check(self, key: str) -> None:
        size = self.estimator_batch_size
        if size not in (None, NVIDIA_BATCHES) and not (type(size) is int and size > 0):
            raise InputError(
                f"{key}.estimator_batch_size={size}: give a number above 0, or nvidia."
            )

    def precision_on(self, on_gpu: bool) -> str:
        return self.precision or ("fp16" if on_gpu else "fp32")

    def as_run(self, on_gpu: bool) -> dict[str, Any]:
        return vars(self) | {"precision": self.precision_on(on_gpu)}


def spec(**own: Any) -> ModelSpec:
    """The spec of a model whose engine is an `SdmEngine`."""
    return ModelSpec(
        package=PACKAGE,
        settings=Settings,
        ways=WAYS,
        serving_way=Inference.KV_CACHE.value,
        has_graphs=True,
        variants=VARIANTS,
        **own,
    )
