"""One chunk of the cell embedding, with cuBLAS's products between two fused kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from harness.acceleration.kernels import cells
from harness.acceleration.kernels.rows import Rows
from harness.acceleration.upstream.sources import Empty, NotCovered


def plan(
    embedding: Any,
    x: Tensor,
    freq: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    missing: Tensor,
    out: Tensor | None = None,
) -> Callable[[], Tensor]:
    """Takes the arguments of the embedding's `_forward`, and returns the work."""
    if not x.numel():
        raise Empty
    half = torch.get_autocast_dtype("cuda")
    if out is None or (x.dtype, out.dtype, weight.dtype) != (torch.float32, half, half):
        raise NotCovered("no kernel takes its inputs' type")
    if (rows := Rows.of(by_column := out.transpose(-3, -2))) is None:
        raise NotCovered("its inputs have strides that no kernel takes")

    def run() -> Tensor:
        batch = by_column.shape[:-2]
        frequencies = freq.squeeze(-4).expand(*batch, -1, -1).contiguous()
        cell_values = x.transpose(-3, -2).clone(memory_format=torch.contiguous_format)
        features = cells.fourier_features(cell_values, frequencies, half)
        matrices = weight.transpose(-3, -2).flatten(-2).squeeze(-4).mT
        projected = None
        if _is_one_batch(by_column):
            torch.matmul(features, matrices, out=by_column)
        else:  # torch would do the same, and copy the result twice.
            projected = torch.matmul(features, matrices)
        del features
        gaps = embedding.nan_lin(missing.to(half)).contiguous()
        cells.sum_into(rows, projected, bias.squeeze(-3).expand(*batch, -1).contiguous(), gaps)
        return out

    return run


def _is_one_batch(tensor: Tensor) -> bool:
    try:
        tensor.view(-1, *tensor.shape[-2:])
    except RuntimeError:
        return False
    return True
