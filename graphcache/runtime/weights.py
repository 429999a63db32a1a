"""Notices when the modules behind a call stop being the ones that a graph was captured from."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphcache.errors import Declined
from graphcache.tensors.pytree import PLAIN_TENSORS, is_dense


class Weights:
    """Reads the modules' own dictionaries: `parameters()` would cost a tenth of a small replay."""

    def __init__(self, roots: Sequence[Module], wrapped: Module | None) -> None:
        self._roots = roots
        self._wrapped = wrapped
        self._state: list[Any] = []
        self.version = 0
        self.devices: set[torch.device] = set()
        self._walk()

    def refresh(self) -> None:
        """Raises `version` if a tensor was replaced, moved or cast, or a module's mode changed."""
        children = list(chain.from_iterable(filter(None, self._child_views)))
        if children != self._children:
            self._walk()
        if any(self._hooks):
            raise Declined("a submodule has forward hooks, which a replay would skip")
        tensors = self.tensors()
        try:
            state: list[Any] = [(t.data_ptr(), t.dtype, t.shape, t.stride()) for t in tensors]
        except RuntimeError:
            raise Declined("a weight has no plain storage") from None
        state.append([module.training for module in self._modules])
        if state != self._state:
            if not all(type(t) in PLAIN_TENSORS and is_dense(t) for t in tensors):
                raise Declined("a weight has no plain storage")
            self._state = state
            self.version += 1
            self.devices = {tensor.device for tensor in tensors}

    def tensors(self) -> list[Tensor]:
        held = chain.from_iterable(filter(None, self._tensor_views))
        return [tensor for tensor in held if tensor is not None]

    def _walk(self) -> None:
        self._state = []
        self._modules = [module for root in self._roots for module in root.modules()]
        self._child_views = [module._modules.values() for module in self._modules]
        self._children = list(chain.from_iterable(self._child_views))
        self._tensor_views = [
            held.values() for m in self._modules for held in (m._parameters, m._buffers)
        ]
        # The wrapped module's own hooks run around `forward`, so outside the graph.
        inner = [module for module in self._modules if module is not self._wrapped]
        self._hooks = [hooks for m in inner for hooks in (m._forward_hooks, m._forward_pre_hooks)]
