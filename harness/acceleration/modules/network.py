"""An outermost module with parts on it, and how its graphs outlive the fit that built it."""

import weakref
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from graphcache.errors import Declined
from graphcache.tensors.layout import Layout, same_bits
from graphcache.tensors.pytree import Flattened
from harness.acceleration.modules.packages import package_of
from harness.acceleration.modules.part import Common, Part
from harness.acceleration.stand_in import StandIn

_GETSTATE = "__getstate__"
_BOOKKEEPING = vars(Module()).keys() - {"training"}


class _StateWithoutParts(StandIn):
    """A copy or a pickle is the plain module, and loads without this package."""

    def __call__(self) -> Any:
        state = self.own()
        if not isinstance(state, dict):
            return state
        return {name: value for name, value in state.items() if not isinstance(value, StandIn)}


class Network:
    def __init__(self, module: Module, common: Common) -> None:
        package = package_of(type(module).__module__)
        self.outlives_its_fit = package.reloads_weights
        self._user = weakref.ref(module)
        # The parts must not keep the user's module alive, or no later fit could take them over.
        self._root = _twin(module) if package.reloads_weights else module
        self.parts: list[Part] = []
        holders = (
            x for x in self._root.modules() if any(True for _ in x.parameters(recurse=False))
        )
        weighted = next(holders, self._root)
        for path, each in self._root.named_modules(prefix=type(module).__name__):
            for method in (name for name in package.methods if self._may_replay(each, name)):
                name = path if method == "forward" else f"{path}.{method}"
                vars(each)[method] = part = Part(name, each, method, weighted, common)
                vars(each).setdefault(_GETSTATE, _StateWithoutParts(path, each, _GETSTATE))
                self.parts.append(part)
        with_parts = {id(part.module) for part in self.parts}
        for part in self.parts:
            inner = (each for child in part.module.children() for each in child.modules())
            part.network = self  # So that it lasts as long as the module does.
            part.has_parts = any(id(each) in with_parts for each in inner)

    @property
    def is_free(self) -> bool:
        return self._user() is None

    def serves(self, module: Module) -> bool:
        return self._user() is module

    def take_over(self, module: Module) -> bool:
        """Makes a newly built module this one, graphs and all, if their weights are the same."""
        if not (self.is_free and _are_alike(self._root, module)):
            return False
        for old, new in zip(self._root.modules(), module.modules(), strict=True):
            _copy_changed_attributes(old, new)
        module.__dict__ = vars(self._root)
        self._user = weakref.ref(module)
        return True

    def remove(self) -> None:
        for part in self.parts:
            part.clear()
            for name in (part.method, _GETSTATE):
                if isinstance(vars(part.module).get(name), Part | _StateWithoutParts):
                    del vars(part.module)[name]
        self.parts = []

    def _may_replay(self, module: Module, method: str) -> bool:
        own = getattr(type(module), method, Module.forward)
        if own is Module.forward or method in vars(module):
            return False
        # One of torch's layers is a kernel or two, which no graph would make quicker.
        is_layer = own.__module__.startswith("torch.") and not any(True for _ in module.children())
        return module is self._root or not is_layer


def has_parts(module: Module) -> bool:
    return any(isinstance(each, Part) for each in vars(module).values())


def _twin(module: Module) -> Module:
    twin = object.__new__(type(module))
    twin.__dict__ = vars(module)
    return twin


def _are_alike(old: Module, new: Module) -> bool:
    modules = [[(name, type(each)) for name, each in x.named_modules()] for x in (old, new)]
    ours, theirs = (dict([*x.named_parameters(), *x.named_buffers()]) for x in (old, new))
    # A buffer that a new module still lacks is a table that calls fill, as of rotary angles.
    ours = {
        name: each for name, each in ours.items() if name in theirs or isinstance(each, Parameter)
    }
    if modules[0] != modules[1] or _forms(ours) != _forms(theirs):
        return False
    if any(x._forward_hooks or x._forward_pre_hooks for x in (*old.modules(), *new.modules())):
        return False
    flags = [same_bits(ours[name].detach(), theirs[name].detach()) for name in ours]
    return bool(torch.stack([flag.to(flags[0].device) for flag in flags]).all())


def _forms(weights: dict[str, Tensor]) -> list[Any]:
    return [(name, Layout.of(each), each.requires_grad) for name, each in weights.items()]


def _copy_changed_attributes(old: Module, new: Module) -> None:
    """An attribute that is replaced ends the graphs that could have read it."""
    ours, theirs = vars(old), vars(new)
    for name in ours.keys() - theirs.keys():
        if not isinstance(ours[name], StandIn):
            del ours[name]
    for name in theirs.keys() - _BOOKKEEPING:
        if name not in ours or not _is_same(ours[name], theirs[name]):
            ours[name] = theirs[name]


def _is_same(old: Any, new: Any) -> bool:
    if old is new:
        return True
    try:
        first, second = (Flattened(each, opaque=True) for each in (old, new))
    except Declined:
        return False
    return first.form == second.form and all(map(same_bits, first.tensors, second.tensors))
