"""`accelerate`. The benchmark's `graph_fused` is this same code."""

from typing import Any

from torch.nn import Module

from harness.acceleration.base import Handle
from harness.acceleration.modules.handle import AcceleratedModules


def accelerate(model: Any, *, fused: bool = True, **options: Any) -> Handle:
    """Makes a model's predictions quicker on a GPU, with the same bits.

    It is a model of structured-data-models, an estimator of TabPFN or TabICL, any torch module, or
    an object that holds one. Its calls replay CUDA graphs and, unless `fused=False`, run fused
    kernels. The other options are `GraphCache`'s `policy`, `max_memory_share`, `verify`, `warn`
    and `backend`.
    """
    if not _is_of_structured_data_models(model):
        return AcceleratedModules(model, fused=fused, **options)
    from harness.acceleration.handle import Accelerated  # Late, since it imports that package.

    return Accelerated(model, fused=fused, **options)


def _is_of_structured_data_models(model: Any) -> bool:
    """Of the package or built on it, whatever has changed in there, or shaped as its models are."""
    homes = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    is_shaped = all(hasattr(model, name) for name in ("models", "default_recipe"))
    predicts = all(hasattr(model, name) for name in ("fit", "predict"))
    return isinstance(model, Module) and predicts and ("sdm" in homes or is_shaped)
