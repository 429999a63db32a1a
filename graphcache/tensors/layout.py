"""How a tensor lies in memory, and copies that lie exactly as their originals do."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# Kernels choose their vector width, and with it their order of summation, by address alignment.
_ALIGNMENT_BYTES = 64
_INTEGERS_BY_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_COPIED_TOGETHER = {
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.int32,
    torch.int64,
    torch.bool,
}

PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
# The originals, since a recording replaces the methods.
address_of = torch._C.TensorBase.data_ptr
storage_object = torch._C.TensorBase.untyped_storage


def storage_of(tensor: Tensor) -> int:
    try:
        return storage_object(tensor).data_ptr()
    except RuntimeError:  # A sparse tensor has none, nor has one inside `vmap`.
        return 0


def is_borrowed(tensor: Tensor) -> bool:
    """Whether its memory is another library's, as after `from_numpy`."""
    return not storage_object(tensor).resizable()


def is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not (
        tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg()
    )


def is_wrapper(tensor: Tensor) -> bool:
    return is_wrapper_type(type(tensor))


def is_wrapper_type(kind: type[Tensor]) -> bool:
    """Whether it is a subclass that turns each operator into operators on other tensors."""
    return kind.__torch_dispatch__ is not Tensor.__torch_dispatch__


class Layout(NamedTuple):
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    lead: int
    """Elements between the last aligned address and the tensor's first element."""
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        if lead := tensor.storage_offset():
            lead %= _ALIGNMENT_BYTES // tensor.element_size()
        return tuple.__new__(
            cls, (tensor.shape, tensor.stride(), lead, tensor.dtype, tensor.device)
        )

    def bounds(self, tensor: Tensor) -> tuple[int, int]:
        """Where its stretch of memory starts and stops, in elements of its storage."""
        if 0 in self.shape:
            return 0, 0
        reach = sum((size - 1) * step for size, step in zip(self.shape, self.stride, strict=True))
        offset = int(tensor.storage_offset())
        return offset - self.lead, offset + reach + 1

    def span(self, tensor: Tensor) -> Tensor:
        """That stretch as a vector, which copies whatever the strides are."""
        start, stop = self.bounds(tensor)
        return tensor.as_strided((stop - start,), (1,), start)

    def view(self, span: Tensor) -> Tensor:
        return span.as_strided(self.shape, self.stride, self.lead)

    def __str__(self) -> str:
        return f"{str(self.dtype).removeprefix('torch.')}{list(self.shape)}"


def exact_copy(tensor: Tensor) -> Tensor:
    layout = Layout.of(tensor)
    return layout.view(layout.span(tensor).clone())


def lasting_copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Never inference tensors, which a later call under no_grad could not refill."""
    with torch.inference_mode(False), torch.no_grad():
        return [exact_copy(tensor.detach()) for tensor in tensors]


def same_bits(left: Tensor, right: Tensor) -> Tensor:
    """A flag on the device. NaN equals itself here, and 0.0 differs from -0.0."""
    if left.shape != right.shape or left.dtype != right.dtype:
        return left.new_zeros((), dtype=torch.bool)
    if left.is_complex():
        left, right = torch.view_as_real(left), torch.view_as_real(right)
    if left.is_floating_point():
        integers = _INTEGERS_BY_SIZE[left.element_size()]
        left, right = left.view(integers), right.view(integers)
    equal = left == right
    return equal.view(()) if equal.numel() == 1 else equal.all()


def copy_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """In one launch for each type."""
    if len(targets) == 1:
        targets[0].copy_(sources[0])
        return
    by_type: dict[torch.dtype, tuple[list[Tensor], list[Tensor]]] = defaultdict(lambda: ([], []))
    for target, source in zip(targets, sources, strict=True):
        pair = by_type[target.dtype]
        pair[0].append(target)
        pair[1].append(source)
    for dtype, pair in by_type.items():
        if dtype in _COPIED_TOGETHER:
            torch._foreach_copy_(*pair)
        else:
            for target, source in zip(*pair, strict=True):
                target.copy_(source)


class Buffers:
    """Tensors at fixed addresses, from which a graph reads."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = list(tensors)
        self._strided = {i: Layout.of(t) for i, t in enumerate(tensors) if not t.is_contiguous()}
        with torch.inference_mode(False):
            self._targets = self._copyable(tensors)

    def fill(self, tensors: Sequence[Tensor]) -> None:
        copy_all(self._targets, self._copyable(tensors))

    def _copyable(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        found = list(tensors)
        for index, layout in self._strided.items():
            found[index] = layout.span(found[index])
        return found
