"""One call's arguments, checked for whether a graph could serve them, and their key."""

import types
from collections.abc import Callable, Hashable, Sequence, Sized
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules import module as modules

from graphcache.backends.base import Backend
from graphcache.errors import GRADIENTS, HOOKS, KEY_VALUE_CACHE, Declined
from graphcache.tensors.layout import address_of
from graphcache.tensors.pytree import Flattened, Hashed, is_unchanged
from graphcache.tensors.read_only import ReadOnly
from graphcache.tensors.rebuild import Rebuilt
from graphcache.tensors.torch_state import autocast_state, generator_state, kernel_settings

_KEY_VALUE_ARGUMENTS = ("cache", "kv_cache", "past_key_value", "past_key_values")
_LAYOUTS_NAMED = 4


class Call:
    """Raises `Declined` for a call that must pass straight through."""

    def __init__(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], backend: Backend, guarded: bool
    ) -> None:
        self.args, self.kwargs = args, kwargs
        self.inputs = Flattened((args, kwargs), backend.device_type)
        devices = {tensor.device for tensor in self.inputs.tensors}
        if len(devices) != 1 or (device := devices.pop()).type != backend.device_type:
            raise Declined(f"the tensors are not all on one {backend.device_type} device")
        self.device: torch.device = device
        if backend.is_capturing():
            raise Declined("inside another capture")
        if self.inputs.generators and not guarded:
            raise Declined("takes a random generator, which needs guarded=True")
        self.launched = self.probe = False
        self.key: Hashable = Hashed((
            self.inputs.skeleton,
            tuple(self.inputs.layouts),
            tuple(map(generator_state, self.inputs.generators)),
            autocast_state(device.type),
            kernel_settings(),
            torch._C._len_torch_function_stack() and torch.get_default_device(),
            backend.stream(device),  # Two streams must not share one graph's buffers.
        ))  # fmt: skip

    def code(self) -> list[Any]:
        """The classes and functions among its arguments."""
        found, waiting = {}, [self.inputs.skeleton]
        while waiting:
            for part in waiting.pop():
                if type(part) is tuple:
                    waiting.append(part)
                elif type(part) is Hashed:
                    waiting.append(part.value)
                elif isinstance(part, type | types.FunctionType):
                    found[id(part)] = part
        return list(found.values())

    def describe(self) -> str:
        text = " ".join(map(str, self.inputs.layouts[:_LAYOUTS_NAMED]))
        more = len(self.inputs.tensors) - len(self.inputs.layouts[:_LAYOUTS_NAMED])
        return f"{text} and {more} more" if more > 0 else text

    def is_unchanged(self, deep: bool = False) -> bool:
        """With `deep`, it does not take the word of a `ReadOnly`."""
        if deep:
            _forget_parts(self.inputs.objects)
        return is_unchanged((self.args, self.kwargs), self.inputs, self.device)

    def with_tensors(self, tensors: Sequence[Tensor]) -> Rebuilt:
        """A copy of the arguments, around other tensors."""
        return Rebuilt(self.inputs.skeleton, tensors, self.inputs.generators, whole=True)

    def change_detector(self, copy: Rebuilt) -> Callable[[], bool]:
        """Says later whether anything but its tensors' values has been changed in the copy."""
        addresses = [*map(address_of, copy.tensors)]

        def was_changed() -> bool:
            _forget_parts(copy.objects)
            try:
                now = Flattened(copy.value, self.device.type)
            except Declined:
                return True
            moved = addresses != [*map(address_of, copy.tensors)]
            replaced = [*map(id, now.originals)] != [*map(id, copy.tensors)]
            return moved or replaced or not self._is_copy(now)

        return was_changed

    def _is_copy(self, found: Flattened) -> bool:
        if found.form == self.inputs.form:
            return True
        # An object need not come apart just as its copy does.
        fresh = self.with_tensors([tensor.detach() for tensor in self.inputs.tensors]).value
        return found.form == Flattened(fresh, self.device.type).form


def check_context(kwargs: dict[str, Any]) -> None:
    """Raises `Declined` for what rules a graph out before any argument is looked at."""
    if torch.is_grad_enabled():
        raise Declined(GRADIENTS)
    if modules._global_forward_hooks or modules._global_forward_pre_hooks:
        raise Declined(HOOKS)
    if kwargs and (
        kwargs.get("use_cache") is True
        or any(map(_is_empty, map(kwargs.get, _KEY_VALUE_ARGUMENTS)))
    ):
        raise Declined(KEY_VALUE_CACHE)
    # None of these has a public test, and a replay would hide from them all.
    if (
        torch.jit.is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or (torch._C._len_torch_function_stack() and _has_function_mode())
    ):
        raise Declined("under a tracer, a transform or a dispatch mode")


def _forget_parts(objects: list[Any]) -> None:
    for each in objects:
        if type(each) is ReadOnly:
            each.forget_parts()


def _is_empty(cache: Any) -> bool:
    """An empty cache is there to be filled."""
    return isinstance(cache, Sized) and not isinstance(cache, Tensor) and not len(cache)


def _has_function_mode() -> bool:
    from torch.utils._device import DeviceContext

    stack = torch.overrides._get_current_function_mode_stack()
    return not all(isinstance(mode, DeviceContext) for mode in stack)
