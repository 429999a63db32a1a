"""structured-data-models. A worker imports this with its variant's copy first on the path.

Private names: `infer_stypes(_low_cardinality=)`, which asks a 0.2 release for what later ones do by
default, and a model's `_forward`, which a profile labels as the network.
Those that `accelerate` needs are in `harness/acceleration/upstream/`.
"""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import sdm
import sdm.models
import torch

from harness.engine import Weights
from harness.errors import InputError
from harness.upstream.networks import fill_zeros


def build(name: str, task: str, weights: Weights, device: torch.device, **options: Any) -> Any:
    model_class = getattr(sdm.models, name)
    if weights.kind == "seeded":
        torch.manual_seed(weights.seed or 0)
        model = model_class(task=task, pretrained=False, **options)
        fill_zeros(model)
    elif weights.files:
        with _checkpoint_from(weights.files[task]):
            model = model_class(task=task, device=device, **options)
    else:
        model = model_class(task=task, device=device, **options)
    if "estimator_batch_size" not in inspect.signature(model.forward).parameters:
        # It would vanish into **kwargs, and the estimators would silently run one by one.
        raise TypeError(f"{name}.forward takes no estimator_batch_size")
    return model.to(device).eval()


@contextlib.contextmanager
def _checkpoint_from(path: Path) -> Iterator[None]:
    """Answers the source's requests to the hub with this file, whichever revision it asks for."""
    import huggingface_hub

    real, asked = huggingface_hub.hf_hub_download, []

    def handed(*args: Any, **kwargs: Any) -> str:
        asked.append(path)
        return str(path)

    own = [module for name, module in sys.modules.items() if name.partition(".")[0] == "sdm"]
    holders: list[Any] = [
        m for m in (huggingface_hub, *own) if getattr(m, "hf_hub_download", None) is real
    ]
    for holder in holders:
        holder.hf_hub_download = handed
    try:
        yield
    except Exception as error:
        if not asked:
            raise
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{path} is no checkpoint of this model and size: {cause}. "
            "Check model.weights, model.size and model.revision."
        ) from error
    finally:
        for holder in holders:
            holder.hf_hub_download = real
    if not asked:
        raise InputError(
            "it does not load its checkpoint with hf_hub_download, so it cannot be handed the "
            "run's weights. Give model.weights=seeded, or adapt harness/upstream/sdm.py."
        )


def network(model: Any, task: str) -> torch.nn.Module:
    return model.models[task]


def infer_stypes(features: pd.DataFrame) -> dict[str, Any]:
    """Numbers with few distinct values are categories, as in TabArena's own adapter."""
    return sdm.infer_stypes(features, **_few_values_as_categories())


@functools.cache
def _few_values_as_categories() -> dict[str, str]:
    has_option = "_low_cardinality" in inspect.signature(sdm.infer_stypes).parameters
    return {"_low_cardinality": "infer"} if has_option else {}


def to_table(frame: pd.DataFrame, stypes: dict[str, Any], device: torch.device) -> Any:
    return sdm.TableTensor.from_pandas(frame, stypes, device=device)


def target_table(target: pd.Series, task: str, device: torch.device) -> Any:
    stype = sdm.Stype.numerical if task == "regression" else sdm.Stype.categorical
    return to_table(target.to_frame("target"), {"target": stype}, device)


def kumo_batch_size(
    model: Any, context: Any, target: Any, estimators: int, memory: int
) -> int | str:
    try:
        from sdm.models.kumo.tabular.batching import estimate_fit_batch_size
    except ImportError:
        parameter = inspect.signature(type(model).forward).parameters["estimator_batch_size"]
        if "auto" in f"{parameter.annotation} {parameter.default}":
            return "auto"
        raise InputError("it cannot size its batches. Set model.estimator_batch_size=8.") from None
    options: dict[str, Any] = {"memory_budget": memory, "num_estimators": estimators}
    if "dtype" in inspect.signature(estimate_fit_batch_size).parameters:
        kind = context.device.type
        autocast = torch.is_autocast_enabled(kind)
        options["dtype"] = torch.get_autocast_dtype(kind) if autocast else torch.float32
    return estimate_fit_batch_size(model, context, target, **options)


def chunks_of(nbytes: int, device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Has the models cut their work into chunks of about this size."""
    share = nbytes / torch.cuda.get_device_properties(device).total_memory
    return mock.patch.dict(os.environ, SDM_CHUNK_MEMORY_FRACTION=str(share))


def to_host(out: Any, num_classes: int | None) -> np.ndarray:
    """Probabilities in the order of the classes, or without classes the quantiles' mean."""
    if num_classes is None:
        return out.numerical.float().mean(dim=-1).cpu().numpy()
    array = out.numerical.float().cpu().numpy()
    ordered = np.zeros((len(array), num_classes), array.dtype)
    ordered[:, [int(name) for name in out.columns[sdm.Stype.numerical]]] = array
    return ordered


def stages(models: Iterable[type]) -> list[tuple[Any, str, str]]:
    """For a profile. What an older source lacks falls under `other`."""
    here = sys.modules[__name__]
    execution = getattr(sys.modules.get("sdm.processing.execution"), "RecipeExecution", None)
    parts = [
        (here, ("infer_stypes", "to_table"), "feature transform"),
        (execution, ("fit_transform", "transform"), "recipe"),
        (execution, ("inverse_transform_target", "transform_output"), "output"),
        *((model, ("_forward",), "network") for model in models),
        (here, ("to_host",), "output"),
    ]
    return [(o, name, stage) for o, names, stage in parts for name in names if hasattr(o, name)]
