"""One chunk of the cell embedding, with cuBLAS's products between two fused kernels."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.acceleration.fusion import formulas
from harness.acceleration.fusion.trace import Trace
from harness.acceleration.kernels import cells
from harness.acceleration.kernels.rows import Rows
from harness.acceleration.omissions import NotCovered
from harness.acceleration.upstream.network import WAVES, Cells, CellsKind

FIXED_DIMS = {"x": 1, "freq": 2, "weight": 3, "bias": 1, "impute_mean": 1, "out": 1}


def formula(own: Cells, trace: Trace, arguments: Mapping[str, Any]) -> object:
    return formulas.cells(own, *_understood(arguments))


def sample(kind: CellsKind, device: torch.device, half: torch.dtype) -> dict[str, Any]:
    """The arguments for two rows of two columns."""
    channels, group = kind
    shapes = {
        "x": ((2, 2, group), torch.float32),
        "freq": ((1, 2, group, WAVES), torch.float32),
        "weight": ((1, 2, group, channels, 2 * WAVES), half),
        "bias": ((1, 2, channels), half),
        "impute_mean": ((2, 2, group), torch.float32),
        "out": ((2, 2, channels), half),
    }
    return {name: torch.empty(x, dtype=dtype, device=device) for name, (x, dtype) in shapes.items()}


def plan(own: Cells, arguments: Mapping[str, Any]) -> Callable[[], Tensor]:
    """Returns the work. Nothing is changed before that runs."""
    x, freq, weight, bias, mean, out = _understood(arguments)
    if (rows := Rows.of(by_column := out.transpose(-3, -2))) is None:
        raise NotCovered("its inputs have strides that no kernel takes")

    def run() -> Tensor:
        batch, missing = by_column.shape[:-2], x.isnan()
        frequencies = freq.squeeze(-4).expand(*batch, -1, -1).contiguous()
        values = torch.where(missing, mean, x).transpose(-3, -2)
        values = values.clone(memory_format=torch.contiguous_format)
        features = cells.fourier_features(values, frequencies, out.dtype)
        matrices, projected = formulas.cell_matrices(weight), None
        if _is_one_batch(by_column):
            torch.matmul(features, matrices, out=by_column)
        else:  # torch would do the same, and copy the result twice.
            projected = torch.matmul(features, matrices)
        del features
        gaps = F.linear(missing.to(out.dtype), own.gaps).contiguous()
        cells.sum_into(rows, projected, bias.squeeze(-3).expand(*batch, -1).contiguous(), gaps)
        return out

    return run


def _understood(arguments: Mapping[str, Any]) -> list[Tensor]:
    given: list[Any] = [arguments.get(name) for name in FIXED_DIMS]
    half, single = torch.get_autocast_dtype("cuda"), torch.float32
    if [getattr(x, "dtype", None) for x in given] != [single, single, half, half, single, half]:
        raise NotCovered("no kernel takes the arguments that it is called with")
    return given


def _is_one_batch(tensor: Tensor) -> bool:
    try:
        tensor.view(-1, *tensor.shape[-2:])
    except RuntimeError:
        return False
    return True
