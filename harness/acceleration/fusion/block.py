"""A transformer block's forward pass on the fused stages, in the model's own chunks."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from sdm.cache import KVCacheEntry
from torch import Tensor

from harness.acceleration.fusion.stages import Stages
from harness.acceleration.kernels.rows import Rows
from harness.acceleration.upstream.sources import Empty, NotCovered

_MAX_CHUNK = 65_535
"""The model's own."""


def plan(
    stages: Stages,
    query: Tensor,
    key_value: Any = None,
    seqused_key_value: Tensor | None = None,
    attn_mask: Tensor | None = None,
    *,
    return_key_value: bool = False,
    batch_size_limit: int | str | None = None,
    out: Tensor | None = None,
) -> Callable[[], Any]:
    """Takes the block's arguments, and returns the work. Nothing is changed before that runs."""
    if not query.numel():
        raise Empty
    cached = isinstance(key_value, KVCacheEntry)
    if seqused_key_value is not None or attn_mask is not None or key_value is None:
        raise NotCovered("it was called with a mask, or without keys")
    if cached and (return_key_value or {each.dtype for each in key_value} != {stages.half}):
        raise NotCovered("its cached keys do not fit the call")
    *key_batch, keys = key_value.key.shape[:-2] if cached else key_value.shape[:-1]
    batch = query.shape[:-2]
    if list(batch) != key_batch:
        batch = torch.broadcast_shapes(batch, key_batch)
    whole_query = query.expand(*batch, -1, -1)
    if not keys or (out is not None and not out.is_set_to(whole_query)):
        raise NotCovered("it has no keys, or writes elsewhere than into its queries")
    if batch_size_limit == "auto":
        sizes = stages.half.itemsize, query.size(-2), keys
        batch_size_limit = stages.block.auto_batch_size_limit(query.device, *sizes)
    limit, count = min(int(batch_size_limit or _MAX_CHUNK), _MAX_CHUNK), math.prod(batch)
    chunked = count > limit and not (return_key_value and list(batch) != key_batch)
    queries = _rows(whole_query if chunked else query, stages)
    if not cached:
        key_value = _rows(key_value.expand(*batch, -1, -1) if chunked else key_value, stages)
    elif chunked:
        key_value = [_flat(each, batch) for each in key_value]

    def run() -> Any:
        result = whole_query.clone(memory_format=torch.contiguous_format) if out is None else out
        target = _rows(result, stages) if out is None or not chunked else queries
        if not chunked:
            found = _attend(stages, queries, key_value, target, return_key_value)
            return (result, KVCacheEntry(*found)) if return_key_value else result
        kept: list[Tensor] = []
        for start in range(0, count, limit):
            span = start, min(start + limit, count)
            given = [x[slice(*span)] for x in key_value] if cached else key_value.chunk(*span)
            found = _attend(
                stages, queries.chunk(*span), given, target.chunk(*span), return_key_value
            )
            kept = kept or [part.new_empty(count, *part.shape[1:]) for part in found]
            for whole, part in zip(kept, found, strict=True):
                whole[slice(*span)] = part
        entry = [each.view(*batch, *each.shape[1:]) for each in kept]
        return (result, KVCacheEntry(*entry)) if return_key_value else result

    return run


def _attend(
    stages: Stages, queries: Rows, key_value: Any, target: Rows, keep: bool
) -> tuple[Tensor, ...]:
    """One chunk. With `keep`, it returns the keys and the values."""
    key, value = stages.keys_and_values(key_value) if isinstance(key_value, Rows) else key_value
    query, batch = stages.queries(queries, key.size(-3)), target.shape[:-2]
    attended = F.scaled_dot_product_attention(
        _flat(query, batch).transpose(1, 2),
        _flat(key, batch).transpose(1, 2),
        _flat(value, batch).transpose(1, 2),
        enable_gqa=query.size(-2) != key.size(-2),
        scale=stages.block.attn.sdpa.scale,
    ).transpose(1, 2)
    kept = (key, value) if keep else ()
    del query, key, value
    stages.finish(target, attended.view(*batch, *attended.shape[1:]).flatten(-2))
    return kept


def _flat(heads: Tensor, batch: tuple[int, ...]) -> Tensor:
    return heads.expand(*batch, -1, -1, -1).reshape(-1, *heads.shape[-3:])


def _rows(tensor: Tensor, stages: Stages) -> Rows:
    usual = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.size(-1) == stages.kind.channels
    if not (usual and tensor.dtype in (stages.half, torch.float32)):
        raise NotCovered("no kernel takes its inputs' type")
    if (rows := Rows.of(tensor)) is None:
        raise NotCovered("its inputs have strides that no kernel takes")
    return rows
