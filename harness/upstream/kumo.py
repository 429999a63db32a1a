"""structured-data-models. Only a worker imports this, with its variant's copy first on the path.

Private names:
- `infer_stypes(_low_cardinality=)`, as TabArena's own adapter passes it.
- `sdm.processing.numerical.power._optimize_lambdas`, half of the recipe's kernel launches.
"""

import hashlib
import importlib
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sdm
import sdm.models
import torch
from torch import Tensor

from harness.assets.weights import Weights
from harness.config import Model
from harness.errors import InputError

_SEEDED_STD = 0.02
_CPU_MEMORY_BYTES = 8 * 2**30


class Blocks(NamedTuple):
    """A table as plain tensors, which is what a graph cache can take as inputs."""

    numerical_names: tuple[str, ...]
    categorical_names: tuple[str, ...]
    numerical: Tensor
    codes: Tensor
    categories: tuple[Tensor, ...]


def build(task: str, settings: Model, weights: Weights, device: torch.device) -> torch.nn.Module:
    if weights.kind == "pretrained":
        model = sdm.models.KumoTabular(task=task, size=settings.size, device=device)
    else:
        torch.manual_seed(weights.seed or 0)
        model = sdm.models.KumoTabular(task=task, size=settings.size, pretrained=False)
        (_fill_zeros if weights.kind == "seeded" else _load)(model, task, weights)
    if "estimator_batch_size" not in inspect.signature(model.forward).parameters:
        # It would vanish into **kwargs, and the estimators would silently run one by one.
        raise TypeError("KumoTabular.forward takes no estimator_batch_size")
    return model.to(device).eval()


def _fill_zeros(model: Any, task: str, weights: Weights) -> None:
    """Untrained, a third of the tensors are zero, and every row gets the same prediction."""
    with torch.no_grad():
        for parameter in model.parameters():
            if not parameter.any():
                parameter.normal_(std=_SEEDED_STD)


def _load(model: Any, task: str, weights: Weights) -> None:
    path = weights.files[task]
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        network(model, task).load_state_dict(state, assign=True)
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path} is no checkpoint of this model and size: {cause}") from error


def weights_sha256(model: torch.nn.Module) -> str:
    """Of the values alone, so that a branch may rename or reorder its parameters."""
    arrays = (p.detach().float().cpu().contiguous().numpy() for p in model.parameters())
    digests = sorted(hashlib.sha256(array.tobytes()).digest() for array in arrays)
    return hashlib.sha256(b"".join(digests)).hexdigest()


def network(model: Any, task: str) -> torch.nn.Module:
    return model.models[task]


def wrap_power_search(wrap: Callable[[Any], Any]) -> Any:
    """Replaces the power transform's search. None for a source that has it elsewhere."""
    try:
        power: Any = importlib.import_module("sdm.processing.numerical.power")
        power._optimize_lambdas = wrap(power._optimize_lambdas)
    except (ImportError, AttributeError):
        return None
    return power._optimize_lambdas


def infer_stypes(features: pd.DataFrame) -> dict[str, Any]:
    return sdm.infer_stypes(features, _low_cardinality="infer")


def to_table(frame: pd.DataFrame, stypes: dict[str, Any], device: torch.device) -> Any:
    return sdm.TableTensor.from_pandas(frame, stypes, device=device)


def target_table(target: pd.Series, task: str, device: torch.device) -> Any:
    stype = sdm.Stype.numerical if task == "regression" else sdm.Stype.categorical
    return to_table(target.to_frame("target"), {"target": stype}, device)


def estimator_batch_size(model: Any, context: Any, target: Any, settings: Model) -> int | str:
    """From total memory: it changes the bits, and free memory differs between variants."""
    if settings.estimator_batch_size:
        return settings.estimator_batch_size
    try:
        from sdm.models.kumo.tabular.batching import estimate_fit_batch_size
    except ImportError:
        parameter = inspect.signature(model.forward).parameters["estimator_batch_size"]
        if "auto" in f"{parameter.annotation} {parameter.default}":
            return "auto"
        raise InputError("it cannot size its batches. Set model.estimator_batch_size=8.") from None
    memory = _CPU_MEMORY_BYTES
    if context.is_cuda:
        memory = torch.cuda.get_device_properties(context.device).total_memory
    return estimate_fit_batch_size(
        model, context, target, memory_budget=memory, num_estimators=settings.num_estimators
    )


def predict(model: Any, task: str, *tables: Any, **options: Any) -> tuple[Tensor, tuple[str, ...]]:
    """The stateless call on context, target and query. Gives the values and their classes."""
    out = model(*tables, **options)
    if task == "regression":
        return out.numerical.float().mean(dim=-1), ()
    return out.numerical.float(), tuple(out.columns[sdm.Stype.numerical])


def to_host(values: Tensor, classes: tuple[str, ...], num_classes: int | None) -> np.ndarray:
    array = values.cpu().numpy()
    if not classes or num_classes is None:
        return array
    ordered = np.zeros((len(array), num_classes), array.dtype)
    ordered[:, [int(name) for name in classes]] = array
    return ordered


def to_blocks(table: Any) -> Blocks:
    return Blocks(
        table.columns[sdm.Stype.numerical],
        table.columns[sdm.Stype.categorical],
        table.numerical,
        table.categorical.code,
        table.categorical.categories,
    )


def from_blocks(blocks: Blocks) -> Any:
    return sdm.TableTensor(
        columns={
            sdm.Stype.numerical: blocks.numerical_names,
            sdm.Stype.categorical: blocks.categorical_names,
        },
        numerical=blocks.numerical,
        categorical=sdm.CategoricalTensor(blocks.codes, blocks.categories),
    )
