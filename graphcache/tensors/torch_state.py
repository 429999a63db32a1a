"""Process and thread state that changes what a call computes.

It is read before every recorded operator, so by the private getters that `torch.backends` wraps.
"""

import contextlib
import functools
import random
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import torch

_C: Any = torch._C
_Setting = tuple[Callable[[], Any], Callable[[Any], Any]]


def _switch(getter: str, setter: str | None = None) -> _Setting:
    return getattr(_C, f"_get_{getter}"), getattr(_C, f"_set_{setter or getter}")


def _precision(backend: str, operation: str) -> _Setting:
    return (
        functools.partial(_C._get_fp32_precision_getter, backend, operation),
        functools.partial(_C._set_fp32_precision_setter, backend, operation),
    )


def _reduction(half: str) -> _Setting:
    get, put = _switch(f"cublas_allow_{half}_reduced_precision_reduction")
    return get, lambda flags: put(*flags)


_SETTINGS: tuple[_Setting, ...] = (
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
    (torch.get_num_threads, torch.set_num_threads),
    *(_precision(b, o) for b in ("cuda", "mkldnn") for o in ("matmul", "conv", "rnn")),
    _reduction("fp16"),
    _reduction("bf16"),
    _switch("cublas_allow_fp16_accumulation"),
    _switch("blas_preferred_backend"),
    _switch("linalg_preferred_backend"),
    _switch("flash_sdp_enabled", "sdp_use_flash"),
    _switch("mem_efficient_sdp_enabled", "sdp_use_mem_efficient"),
    _switch("cudnn_sdp_enabled", "sdp_use_cudnn"),
    _switch("math_sdp_enabled", "sdp_use_math"),
    _switch("math_sdp_allow_fp16_bf16_reduction"),
    (lambda: tuple(_C._get_sdp_priority_order()), lambda x: _C._set_sdp_priority_order(list(x))),
    _switch("cudnn_enabled"),
    _switch("cudnn_benchmark"),
    _switch("cudnn_deterministic"),
    _switch("mkldnn_enabled"),
    (torch.backends.mha.get_fastpath_enabled, torch.backends.mha.set_fastpath_enabled),
)
_GETTERS = [getter for getter, _ in _SETTINGS]


def kernel_settings() -> tuple[Any, ...]:
    return tuple([getter() for getter in _GETTERS])


def autocast_state(device_type: str) -> Hashable:
    return torch.is_autocast_enabled(device_type) and torch.get_autocast_dtype(device_type)


class TorchState(NamedTuple):
    """What one operator ran under."""

    inference: bool
    excluded_keys: int
    """Of the dispatcher. They say whether autocast is on, and whether views are tracked."""
    device_type: str
    autocast_dtype: torch.dtype
    settings: tuple[Any, ...]

    @classmethod
    def now(cls, device_type: str) -> "TorchState":
        return cls(*_thread_state(device_type), kernel_settings())

    def updated(self, kernel_matters: bool) -> "TorchState":
        """The state now. Most operators have one kernel, and need only the default type."""
        thread, settings = _thread_state(self.device_type), self.settings
        if kernel_matters or settings[0] is not torch.get_default_dtype():
            settings = kernel_settings()
        return self if (*thread, settings) == self else TorchState(*thread, settings)

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            undo.enter_context(torch.inference_mode(self.inference))
            undo.enter_context(torch.no_grad())
            excluded = _C.DispatchKeySet.from_raw_repr(self.excluded_keys)
            undo.enter_context(
                _C._ForceDispatchKeyGuard(_C._dispatch_tls_local_include_set(), excluded)
            )
            kind = self.device_type
            undo.callback(torch.set_autocast_dtype, kind, torch.get_autocast_dtype(kind))
            torch.set_autocast_dtype(kind, self.autocast_dtype)
            for (get, put), wanted in zip(_SETTINGS, self.settings, strict=True):
                if (found := get()) != wanted:
                    undo.callback(put, found)
                    put(wanted)
            yield


def _thread_state(device_type: str) -> tuple[bool, int, str, torch.dtype]:
    excluded = _C._dispatch_tls_local_exclude_set().raw_repr()
    return (
        torch.is_inference_mode_enabled(),
        excluded,
        device_type,
        torch.get_autocast_dtype(device_type),
    )


def generator_state(generator: torch.Generator) -> Hashable:
    if generator.device.type == "cuda":
        return generator.device, generator.initial_seed(), generator.get_offset()
    # Not the method: a watch takes that for a read of the call's data.
    return tuple(_C.TensorBase.tolist(generator.get_state().view(torch.int64)))


def global_random_state(device: torch.device) -> Hashable:
    """Changes when anything draws from torch's, Python's or NumPy's default generator."""
    state: list[Hashable] = [generator_state(torch.default_generator), random.getstate()]
    if device.type == "cuda":
        state.append(generator_state(torch.cuda.default_generators[device.index]))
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
