"""Runs a model's blocks on fused kernels, which removes the device's time between its products."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import Module

from graphcache import LayoutStats
from harness.acceleration import conditions, stand_in
from harness.acceleration.attention import shared as attention
from harness.acceleration.fusion.replacement import FusedBlock, FusedCells, Replacement, part_of
from harness.acceleration.omissions import NotCovered, Omissions, declined, fused_stats
from harness.acceleration.upstream import model as sdm
from harness.acceleration.upstream import network
from harness.acceleration.upstream import recipe as sdm_recipe
from harness.acceleration.upstream.misfit import Misfit, Part

_KINDS: dict[str, tuple[Any, type[Replacement]]] = {
    "transformer block": (network.is_block, FusedBlock),
    "cell embedding": (network.is_cell_embedding, FusedCells),
}


class _Recognisers(dict[Any, Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        return _Recognisers, ()  # A copy of the model traces its own modules.


class Fusion:
    def __init__(self, model: Any, omissions: Omissions | None = None) -> None:
        self._model, self._omissions = model, omissions or Omissions(warn=False)
        self._prepared: set[Any] = set()
        self._replacements: list[Replacement] = []
        self._unfused: dict[str, str] = {}
        """Why a module has no replacement, by its name."""
        self._aligns = True
        self._attention = attention.SharedAttention(self._omissions)
        self._replace_modules()
        self._replace_attention()
        if "default_recipe" not in vars(model):
            model.default_recipe = self._default_recipe

    def prepare(self) -> None:
        """Compiles and checks the kernels for the model's device and the current autocast type.

        A call does this by itself if need be, and then takes seconds longer.
        """
        device = next(self._model.parameters()).device
        with torch.no_grad():
            try:
                key: Any = device, conditions.arithmetic(device)
            except NotCovered as reason:
                key = device, str(reason)
            if device.type != "cuda" or key in self._prepared:
                return
            self._prepared.add(key)
            with self._omissions.gathered():
                for name, why in self._unfused.items():
                    self._omissions.note(part_of(name), why)
                for replacement in self._replacements:
                    replacement.look()
                for replacement in self._replacements:
                    replacement.prepare()
                if not isinstance(key[1], str):
                    for channels in sorted(network.head_sizes(self._model)):
                        self._attention.get().prepare(device, key[1][0], channels)

    def stats(self) -> list[LayoutStats]:
        """`kept` for each module that ran fused, and `declined` for all that was left out."""
        found: list[LayoutStats] = []
        for each in self._replacements:
            kernels = {f"the {name} are left out: {why}": 0 for name, why in each.left_out.items()}
            found += fused_stats(each.name, each.fused, {**kernels, **each.passed})
        found += self._attention.stats()
        unfused = self._unfused if self._prepared else {}
        found += (declined(name, reason) for name, reason in unfused.items())
        if reason := self._omissions.reasons.get(Part.ALIGNMENT):
            found.append(declined("the recipe's AlignCategories", reason))
        return found

    def clear(self) -> None:
        self._attention.made = None
        for replacement in self._replacements:
            replacement.clear()

    def set_alignment(self, fused: bool) -> None:
        self._aligns = fused

    def remove(self) -> None:
        stand_in.remove_from(self._model)
        if vars(self._model).get("default_recipe") == self._default_recipe:
            del self._model.default_recipe
        with contextlib.suppress(Misfit):  # A fit that cannot be read was not changed either.
            if (recipe := sdm.fitted_recipe(self._model)) is not None:
                _swap_alignment(recipe, fused=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_prepared": set()}

    def _replace_modules(self) -> None:
        networks, recognisers = sdm.networks(self._model), _Recognisers()
        methods: dict[type, str] = {}
        for name, module, kind in _candidates(networks):
            try:
                kind.read(module)
                if type(module) not in methods:
                    probe = network.bare_copy(module, stand_in.StandIn)
                    methods[type(module)] = network.chunk_method(probe, kind.call)
                method = methods[type(module)]
                if method in vars(module):
                    raise NotCovered(f"its {method} is patched")
            except NotCovered as reason:
                self._unfused[name] = str(reason)
                continue
            replacement = kind(name, module, method, self._omissions, recognisers, self._attention)
            vars(module)[method] = replacement
            self._replacements.append(replacement)
        for task, each in networks.items():
            for what, (is_one, _) in _KINDS.items():
                if not any(map(is_one, each.modules())):
                    self._unfused[task] = f"it has no {what} that a kernel covers"

    def _replace_attention(self) -> None:
        modules = [x for x in self._model.named_modules() if network.is_attention(x[1])]
        for name, module in modules:
            own = attention.WithExactAttention(name, module, self._attention)
            vars(module).setdefault(own.method, own)
        if not modules:
            self._unfused[attention.PART] = "the model has no SDPA module"

    def _default_recipe(self) -> Any:
        recipe = sdm.own_method(self._model, "default_recipe")()
        if self._aligns and next(self._model.parameters()).is_cuda:
            try:
                sdm_recipe.require_known_alignment(Part.ALIGNMENT)
                _swap_alignment(recipe, fused=True)
            except Misfit as misfit:
                self._omissions.note(misfit.part, str(misfit))
        return recipe


def _candidates(networks: dict[str, Module]) -> Iterator[tuple[str, Module, type[Replacement]]]:
    for task, each in networks.items():
        for name, module in each.named_modules(prefix=task):
            yield from ((name, module, kind) for is_one, kind in _KINDS.values() if is_one(module))


def _swap_alignment(recipe: Any, fused: bool) -> None:
    sdm_recipe.require_known_alignment(Part.ALIGNMENT)
    from harness.acceleration.upstream import (
        alignment,
    )  # Only now is its base class known to exist.

    alignment.swap(recipe, fused)
