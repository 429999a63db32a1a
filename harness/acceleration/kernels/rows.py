"""A strided tensor as a list of rows, which kernels read and write where they lie."""

import math
from typing import NamedTuple, Self

import triton
import triton.language as tl
from torch import Tensor

from harness.acceleration.kernels.arithmetic import Number, Tile

PLACE = ["count", "per_length", "per_inner", "step", "inner_jump", "outer_jump"]
"""The keys of `Rows.place`. Triton must not specialise on any of them."""
_MAX_ROWS = 2**29
_ALIGNMENT_BYTES = 16


class Rows(NamedTuple):
    tensor: Tensor
    """(..., length, channels)"""
    shape: tuple[int, ...]
    total: int
    place: dict[str, int]
    """A kernel's arguments for `locate`, and the count of rows."""

    @classmethod
    def of(cls, tensor: Tensor) -> Self | None:
        """None for strides that no kernel takes, as with three separate batch dimensions."""
        *batch, length, channels = tensor.shape
        *strides, step, unit = tensor.stride()
        outer: list[tuple[int, int]] = []
        for size, stride in zip(batch, strides, strict=True):
            if outer and outer[-1][1] == size * stride:
                outer[-1] = outer[-1][0] * size, stride
            elif size > 1:
                outer.append((size, stride))
        (_, outer_step), (inner, inner_step) = [(1, 0), (1, 0), *outer][-2:]
        steps = step if length > 1 else 0, inner_step, outer_step
        count = math.prod(batch) * length
        if (
            len(outer) > 2
            or unit != 1
            or any(each % channels for each in steps)
            or tensor.data_ptr() % _ALIGNMENT_BYTES
            or not 0 < count < _MAX_ROWS
            or tensor.untyped_storage().nbytes() >= _MAX_ROWS * channels
        ):
            return None
        step, inner_step, outer_step = (each // channels for each in steps)
        place = {
            "count": count,
            "per_length": reciprocal(length),
            "per_inner": reciprocal(inner),
            "step": step,
            "inner_jump": inner_step - length * step,
            "outer_jump": outer_step - inner * inner_step,
        }
        return cls(tensor, tuple(tensor.shape), count, place)


def blocks(count: int, each: int) -> int:
    return -(-count // each)


def reciprocal(divisor: int) -> int:
    return 2**62 // divisor + 1


@triton.jit
def quotient(number: Tile, per_divisor: Number) -> Tile:
    """A division would cost a row more than its norm does."""
    return tl.umulhi((4 * number).to(tl.uint32).to(tl.uint64), per_divisor.to(tl.uint64)).to(
        tl.int32
    )


@triton.jit
def locate(
    number: Tile,
    per_length: Number,
    per_inner: Number,
    step: Number,
    inner_jump: Number,
    outer_jump: Number,
) -> Tile:
    """How many rows into the tensor's memory each numbered row lies."""
    example = quotient(number, per_length)
    row = number * step + example * inner_jump + quotient(example, per_inner) * outer_jump
    return row.to(tl.int64)
