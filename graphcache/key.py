"""One call's arguments, checked for whether a graph could serve them, and their key."""

from collections.abc import Hashable
from typing import Any

import torch

from graphcache.backends.base import Backend
from graphcache.errors import Declined
from graphcache.tensors.layout import Layout
from graphcache.tensors.pytree import Flattened
from graphcache.tensors.torch_state import Autocast, generator_state, kernel_settings

_KEY_VALUE_ARGUMENTS = ("cache", "kv_cache", "past_key_value", "past_key_values", "use_cache")
_LAYOUTS_NAMED = 4


class Call:
    """Raises `Declined` for a call that must pass straight through."""

    def __init__(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        backend: Backend,
        guarded: bool,
    ) -> None:
        _check_context(kwargs)
        self.args, self.kwargs = args, kwargs
        self.inputs = Flattened((args, kwargs))
        devices = {tensor.device for tensor in self.inputs.tensors}
        if len(devices) != 1 or (device := devices.pop()).type != backend.device_type:
            raise Declined(f"the tensors are not all on one {backend.device_type} device")
        self.device: torch.device = device
        if backend.is_capturing():
            raise Declined("inside another capture")
        if self.inputs.generators and not guarded:
            raise Declined("takes a random generator, which needs guarded=True")
        self.launched = False
        self.layouts = tuple(map(Layout.of, self.inputs.tensors))
        self.key: Hashable = (
            self.inputs.skeleton,
            self.layouts,
            tuple(map(generator_state, self.inputs.generators)),
            Autocast.now(device),
            kernel_settings(),
            backend.stream(device),  # Two streams must not share one graph's buffers.
        )

    def describe(self) -> str:
        text = " ".join(map(str, self.layouts[:_LAYOUTS_NAMED]))
        more = len(self.layouts) - _LAYOUTS_NAMED
        return f"{text} and {more} more" if more > 0 else text


def _check_context(kwargs: dict[str, Any]) -> None:
    if torch.is_grad_enabled():
        raise Declined("gradients are enabled")
    for name in _KEY_VALUE_ARGUMENTS:
        if (value := kwargs.get(name)) is not None and value is not False:
            raise Declined("uses a key/value cache")
    # Neither a dispatch mode nor vmap has a public test, and a replay would hide from both.
    if (
        torch.jit.is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
    ):
        raise Declined("under a tracer, a transform or a dispatch mode")
