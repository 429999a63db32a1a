"""The steps that stand on a tape in place of host reads, and those that make a wrong guess safe."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from graphcache.errors import GuardFailed
from graphcache.tensors.layout import Layout, same_bits
from graphcache.tensors.pytree import Flattened, Skeleton
from graphcache.tensors.rebuild import rebuild


def both(flag: Tensor | None, holds: Tensor) -> Tensor:
    return holds if flag is None else flag & holds


def value_is(flag: Tensor | None, tensor: Tensor, seen: Tensor) -> Tensor:
    return both(flag, same_bits(tensor, seen))


def count_is(flag: Tensor | None, mask: Tensor, seen: int) -> Tensor:
    return both(flag, (mask.sum() if mask.dtype is torch.bool else mask.count_nonzero()) == seen)


def all_is(flag: Tensor | None, elements: Tensor, seen: bool) -> Tensor:
    return both(flag, elements.all() if seen else ~elements.all())


def shield(flag: Tensor, tensor: Tensor, seen_span: Tensor) -> Tensor:
    """The tensor while all guards hold, and after that the recorded one, which did no harm.

    An operation that could assert thus sees only what eager would show it, or has shown it.
    """
    layout = Layout.of(tensor)
    safe = layout.view(torch.where(flag, layout.span(tensor), seen_span))
    # Some kernels are chosen by whether an argument requires gradients.
    return safe.requires_grad_() if tensor.requires_grad else safe


def nonzero(mask: Tensor, count: int, stride: tuple[int, ...] | None = None) -> Tensor:
    """Pads with position 0, which is in bounds whatever the true count is."""
    if count == 0:
        return mask.new_empty((0, mask.dim()), dtype=torch.long)
    found = torch.nonzero_static(mask, size=count, fill_value=0)
    if stride is None or found.stride() == stride:
        return found
    return found.new_empty_strided(found.shape, stride).copy_(found)


def fill_where(target: Tensor, mask: Tensor, value: bool | float) -> Tensor:
    return target.masked_fill_(mask[(..., *[None] * (target.dim() - mask.dim()))], value)


def shapes_of(result: Any) -> Any:
    if isinstance(result, list | tuple):
        return [shapes_of(item) for item in result]
    return result.shape if isinstance(result, Tensor) else None


def with_shapes(function: Callable[..., Any], seen: Any) -> Callable[..., Any]:
    """For an unlisted operator, which may size its result by its data without saying so."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if shapes_of(result) != seen:
            raise GuardFailed(f"{function} changed its result's shape")
        return result

    return checked


def opaque_call(
    function: Callable[..., Any], arguments: Skeleton, seen: Flattened, device_type: str
) -> Callable[..., Sequence[Tensor]]:
    expected = seen.form

    def step(*tensors: Tensor) -> Sequence[Tensor]:
        args, kwargs = rebuild(arguments, tensors)
        result = Flattened(function(*args, **kwargs), device_type)
        if result.form != expected:
            raise GuardFailed("an opaque step changed its result's layout")
        return result.tensors

    return step
