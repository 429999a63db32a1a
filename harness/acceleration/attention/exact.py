"""`scaled_dot_product_attention` on our kernel wherever that gives torch's bits."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from graphcache import opaque, unwatched
from harness.acceleration.attention import check, choice
from harness.acceleration.attention.choice import Shape
from harness.acceleration.kernels.attention import ALIGNMENT, attend, tiling_for
from harness.acceleration.omissions import NotCovered

_MAX_TILE_SPAN = 2**31 // 256
"""Of a row's stride. The kernel counts within a tile in 32 bits."""


@unwatched
class ExactAttention:
    """Call it as torch's function, or run code that calls that one under `in_place_of_torchs`."""

    def __init__(self, on_refusal: Callable[[str], None] = lambda reason: None) -> None:
        self.calls = 0
        self.passed: Counter[str] = Counter()
        """The calls that it could not match, by reason."""
        self._on_refusal = on_refusal

    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        **options: Any,
    ) -> Tensor:
        try:
            if attn_mask is not None or dropout_p or is_causal:
                raise NotCovered("it is called with a mask or with dropout")
            result = self._attend(query, key, value, **options)
        except NotCovered as reason:
            self._refuse(str(reason))
            result = None
        if result is not None:
            return result
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, **options
        )

    def in_chunks(self, query: Tensor, key: Tensor, value: Tensor, examples: int) -> Tensor:
        """As torch's function on so many examples at a time, with the results joined."""
        grouped = query.size(1) != key.size(1)
        # Only FlashAttention's splitting of many keys depends on the size of the batch.
        if key.size(2) <= choice.UNSPLIT_KEYS:
            with contextlib.suppress(NotCovered):
                if (result := self._attend(query, key, value, enable_gqa=grouped)) is not None:
                    return result
        chunks = zip(*(each.split(examples) for each in (query, key, value)), strict=True)
        parts = [self(q, k, v, enable_gqa=grouped).transpose(1, 2) for q, k, v in chunks]
        return torch.cat(parts).transpose(1, 2)

    def in_place_of_torchs(self) -> TorchFunctionMode:
        """For this thread alone."""
        return _InPlaceOfTorchs(self)

    def prepare(self, device: torch.device, half: torch.dtype, channels: int) -> None:
        """Compiles and checks every tiling, for the kernel that torch takes now."""
        try:
            flash = choice.is_usually_flash(channels, device, half)
            for said in check.flaws(device, half, channels, flash).values():
                self._on_refusal(_refusal(said))
        except NotCovered as reason:
            self._on_refusal(str(reason))

    def _refuse(self, reason: str) -> None:
        self.passed[reason] += 1
        self._on_refusal(reason)

    def _attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float | None = None,
        enable_gqa: bool = False,
        **others: Any,
    ) -> Tensor | None:
        """None for a call that is not for a GPU's inference, or that has nothing to do."""
        given = query, key, value
        if not all(type(x) is Tensor and x.is_cuda and x.dim() == 4 and x.numel() for x in given):
            return None
        batch, heads, queries, channels = query.shape
        shape = Shape(batch, heads, key.size(1), queries, key.size(2), channels)
        fits = key.shape == value.shape and (key.size(0), key.size(3)) == (batch, channels)
        fits = fits and (heads % shape.key_heads == 0 if enable_gqa else heads == shape.key_heads)
        if others or not fits or not query.device == key.device == value.device:
            raise NotCovered("no kernel takes its arguments")
        if torch.is_grad_enabled() and any(each.requires_grad for each in given):
            return None
        half = _half_type(given)
        flash = choice.is_flash(shape, query.device, half)
        tiling = tiling_for(queries, shape.keys, channels, flash)
        if said := check.flaws(query.device, half, channels, flash).get(tiling):
            raise NotCovered(_refusal(said))
        scale = channels**-0.5 if scale is None else scale
        query, key, value = (x if x.dtype is half else x.to(half) for x in given)
        if not (0 < scale < math.inf and all(map(_is_aligned, (query, key, value)))):
            raise NotCovered("no kernel takes its scale or its inputs' strides")
        out = _new_result(query)
        self.calls += 1
        with torch.cuda.device(query.device):
            return attend(query, key, value, out, scale, flash, tiling)


@unwatched
class _InPlaceOfTorchs(TorchFunctionMode):
    def __init__(self, attention: ExactAttention) -> None:
        super().__init__()
        self._attention = opaque(attention.__call__, any_values=True)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_attention = func is torch._C._nn.scaled_dot_product_attention
        return (self._attention if is_attention else func)(*args, **(kwargs or {}))


def _refusal(flaw: str) -> str:
    return f"some of its tilings {flaw}"


def _half_type(given: tuple[Tensor, ...]) -> torch.dtype:
    """As autocast would cast them."""
    dtypes = {each.dtype for each in given}
    if torch.is_autocast_enabled("cuda") and dtypes <= {torch.half, torch.bfloat16, torch.float32}:
        dtypes = {torch.get_autocast_dtype("cuda")}
    if dtypes not in ({torch.half}, {torch.bfloat16}):
        raise NotCovered("it runs in fp32, or without autocast")
    return dtypes.pop()


def _is_aligned(heads: Tensor) -> bool:
    batch, head, row, unit = heads.stride()
    is_aligned = (batch | head | row | heads.data_ptr() // 2) % ALIGNMENT.value == 0
    return is_aligned and unit == 1 and row < _MAX_TILE_SPAN


def _new_result(query: Tensor) -> Tensor:
    """In the query's order of dimensions, as torch lays it out. A later layer's bits may tell."""
    batch, heads, rows, channels = query.shape
    by_example, by_head, by_row, _ = query.stride()
    if batch > 1 and 0 < by_example < max(by_head, by_row):
        raise NotCovered("no kernel takes its scale or its inputs' strides")
    if by_head > by_row:
        return query.new_empty(query.shape)
    strides = rows * heads * channels, channels, heads * channels, 1
    return query.new_empty_strided(query.shape, strides)
