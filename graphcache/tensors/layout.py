"""How a tensor lies in memory, and copies that lie exactly as their originals do."""

from typing import NamedTuple

import torch
from torch import Tensor

# Kernels choose their vector width, and with it their order of summation, by address alignment.
_ALIGNMENT_BYTES = 64
_INTEGERS_BY_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Layout(NamedTuple):
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    lead: int
    """Elements between the last aligned address and the tensor's first element."""
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        lead = tensor.storage_offset() % (_ALIGNMENT_BYTES // tensor.element_size())
        return cls(tensor.shape, tensor.stride(), int(lead), tensor.dtype, tensor.device)

    def span(self, tensor: Tensor) -> Tensor:
        """The tensor's stretch of memory as a vector, which copies whatever the strides are."""
        if 0 in self.shape:
            return tensor.new_empty(0)
        reach = sum((size - 1) * step for size, step in zip(self.shape, self.stride, strict=True))
        start = tensor.storage_offset() - self.lead
        return tensor.as_strided((self.lead + reach + 1,), (1,), start)

    def view(self, span: Tensor) -> Tensor:
        return span.as_strided(self.shape, self.stride, self.lead)

    def __str__(self) -> str:
        return f"{str(self.dtype).removeprefix('torch.')}{list(self.shape)}"


def exact_copy(tensor: Tensor) -> Tensor:
    layout = Layout.of(tensor)
    return layout.view(layout.span(tensor).clone())


def lasting_copy(tensor: Tensor) -> Tensor:
    """Never an inference tensor, which a later call under no_grad could not refill."""
    with torch.inference_mode(False), torch.no_grad():
        return exact_copy(tensor)


def same_bits(left: Tensor, right: Tensor) -> Tensor:
    """A flag on the device. NaN equals itself here, and 0.0 differs from -0.0."""
    if left.is_complex():
        left, right = torch.view_as_real(left), torch.view_as_real(right)
    if left.is_floating_point():
        integers = _INTEGERS_BY_SIZE[left.element_size()]
        left, right = left.view(integers), right.view(integers)
    equal = left == right
    return equal.view(()) if equal.numel() == 1 else equal.all()


class Buffer:
    """A tensor at a fixed address, from which a graph reads."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self._layout = Layout.of(tensor)
        self._contiguous = tensor.is_contiguous()
        with torch.inference_mode(False):
            self._span = self._layout.span(tensor)

    def fill(self, tensor: Tensor) -> None:
        if self._contiguous:
            self.tensor.copy_(tensor)
        else:
            self._span.copy_(self._layout.span(tensor))
