"""One chunk of a transformer block's work, on the fused stages."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from harness.acceleration.attention import choice
from harness.acceleration.attention.choice import Shape
from harness.acceleration.attention.exact import ExactAttention
from harness.acceleration.fusion import check, formulas
from harness.acceleration.fusion.formulas import MAX_ATTENTION_BATCH, flat_batch
from harness.acceleration.fusion.recognition import is_alias
from harness.acceleration.fusion.stages import Stages
from harness.acceleration.fusion.trace import Trace
from harness.acceleration.kernels.rows import Rows
from harness.acceleration.omissions import NotCovered
from harness.acceleration.upstream.network import Block

FIXED_DIMS = {"query": 1, "key_value": 1, "out": 1}


def formula(own: Block, trace: Trace, arguments: Mapping[str, Any]) -> object:
    return formulas.block(trace, own, *_understood(arguments, own.kind.channels))


def plan(
    stages: Stages,
    attention: ExactAttention,
    arguments: Mapping[str, Any],
    result_types: tuple[type, ...],
) -> Callable[[], Any]:
    """Returns the work. Nothing is changed before that runs."""
    query, key_value, keep, out = _understood(arguments, stages.kind.channels)
    is_cached = not isinstance(key_value, Tensor)
    key_batch = key_value[0].shape[:-3] if is_cached else key_value.shape[:-2]
    whole_query = query
    if query.shape[:-2] != key_batch:
        whole_query = query.expand(*torch.broadcast_shapes(query.shape[:-2], key_batch), -1, -1)
    if out is not None and (out.shape, out.dtype) != (whole_query.shape, whole_query.dtype):
        raise NotCovered("it writes into a tensor of another shape or type than its queries")
    in_place = out is not None and is_alias(out, whole_query)
    queries = _rows(query)
    written = None if out is None else queries if in_place and whole_query is query else _rows(out)
    keys: Any = key_value[:2] if is_cached else _rows(key_value)

    def run() -> Any:
        key, value = keys if is_cached else stages.keys_and_values(keys)
        attended = _on_chip(stages, queries, key, value)
        if attended is None:
            heads = [stages.queries(queries, key.size(-3)), key, value]
            attended = _attend(attention, heads, whole_query.shape[:-2])
            del heads
        entry = result_types[1](key, value) if keep else None
        del key, value
        if out is None:
            result = whole_query.clone(memory_format=torch.contiguous_format)
        else:
            result = out if in_place else out.copy_(whole_query)
        stages.finish(written or _rows(result), attended)
        return (result, entry) if keep else result

    return run


def _on_chip(stages: Stages, queries: Rows, key: Tensor, value: Tensor) -> Tensor | None:
    if not stages.attends_on_chip(queries, key, value):
        return None
    length = queries.shape[-2]
    keys, heads, channels = key.shape[-3:]
    shape = Shape(queries.total // length, heads, heads, length, keys, channels)
    try:
        flash = choice.is_flash(shape, key.device, key.dtype)
        if check.on_chip_flaw(key.device, key.dtype, flash):
            return None
    except NotCovered:  # The attention that runs in its place reports the same.
        return None
    return stages.attended_on_chip(queries, key, value, flash)


def _attend(attention: ExactAttention, given: list[Tensor], batch: tuple[int, ...]) -> Tensor:
    query, key, value = (flat_batch(each, batch).transpose(1, 2) for each in given)
    if len(query) <= MAX_ATTENTION_BATCH:
        grouped = query.size(1) != key.size(1)
        attended = attention(query, key, value, enable_gqa=grouped).transpose(1, 2)
    else:
        attended = attention.in_chunks(query, key, value, MAX_ATTENTION_BATCH)
        attended = attended.transpose(1, 2).contiguous()
    return attended.reshape(*batch, attended.size(1), -1)


def _understood(arguments: Mapping[str, Any], channels: int) -> tuple[Any, Any, bool, Any]:
    """The queries, the keys, whether to return those, and where to write."""
    query: Any = arguments.get("query")
    key_value: Any = arguments.get("key_value")
    keep, half = bool(arguments.get("return_key_value")), torch.get_autocast_dtype("cuda")
    if isinstance(key_value, tuple):
        key, value, *rest = key_value
        fits = all(isinstance(each, Tensor) and each.dtype == half for each in (key, value))
        if keep or not fits or key.shape != value.shape or any(each is not None for each in rest):
            raise NotCovered("its cached keys do not fit the call")
        tokens, has_keys = [query], key.numel() > 0
    else:
        tokens = [query, key_value]
        has_keys = isinstance(key_value, Tensor) and key_value.numel() > 0
    if not has_keys:
        raise NotCovered("it is called without keys")
    for each in tokens:
        usual = isinstance(each, Tensor) and each.dim() > 1 and each.size(-1) == channels
        if not (usual and each.dtype in (half, torch.float32)):
            raise NotCovered("no kernel takes its inputs' type")
    return query, key_value, keep, arguments.get("out")


def _rows(tensor: Tensor) -> Rows:
    if (rows := Rows.of(tensor)) is None:
        raise NotCovered("its inputs have strides that no kernel takes")
    return rows
