"""Process and thread state that changes what a call computes."""

import contextlib
import random
import sys
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import torch


class Autocast(NamedTuple):
    device_type: str
    enabled: bool
    dtype: torch.dtype

    @classmethod
    def now(cls, device: torch.device) -> "Autocast":
        kind = device.type
        return cls(kind, torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind))

    def restored(self) -> torch.autocast:
        return torch.autocast(self.device_type, self.dtype, self.enabled)


def kernel_settings() -> Hashable:
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    return (
        torch.get_default_dtype(),
        torch.are_deterministic_algorithms_enabled(),
        cuda.matmul.fp32_precision,
        cuda.matmul.allow_fp16_reduced_precision_reduction,
        cuda.matmul.allow_bf16_reduced_precision_reduction,
        cuda.matmul.allow_fp16_accumulation,
        cuda.flash_sdp_enabled(),
        cuda.mem_efficient_sdp_enabled(),
        cuda.cudnn_sdp_enabled(),
        cuda.math_sdp_enabled(),
        cudnn.enabled,
        cudnn.benchmark,
        cudnn.deterministic,
        cudnn.conv.fp32_precision,  # type: ignore[attr-defined]
    )


def generator_state(generator: torch.Generator) -> Hashable:
    if generator.device.type == "cuda":
        return generator.device, generator.initial_seed(), generator.get_offset()
    return tuple(generator.get_state().tolist())


def default_generator_states(device: torch.device) -> Hashable:
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    return tuple(map(generator_state, generators))


def global_random_state(device: torch.device) -> Hashable:
    """Changes when anything draws from torch's, Python's or NumPy's default generator."""
    state: list[Hashable] = [default_generator_states(device), random.getstate()]
    if numpy_random := sys.modules.get("numpy.random"):
        _, words, position, *_ = numpy_random.get_state()
        state.append((words.tobytes(), position))
    return tuple(state)


@contextlib.contextmanager
def autocast_cache_off() -> Iterator[None]:
    """A cached cast is freed when autocast ends, and would hide in-place weight updates."""
    enabled = torch.is_autocast_cache_enabled()
    torch.clear_autocast_cache()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.clear_autocast_cache()
        torch.set_autocast_cache_enabled(enabled)
