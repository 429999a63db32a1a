"""Runs a model's blocks on fused kernels, which removes the device's time between its products."""

import contextlib
from collections.abc import Iterator
from typing import Any

from torch.nn import Module

from graphcache import LayoutStats, State
from harness.acceleration.fusion.replacement import (
    FusedBlock,
    FusedCells,
    Replacement,
    arithmetic,
)
from harness.acceleration.upstream import model as sdm
from harness.acceleration.upstream import network, sources
from harness.acceleration.upstream.sources import Changed, NotCovered

_LEVELS = "the recipe's AlignCategories"


class Fusion:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._prepared: set[Any] = set()
        self._replacements: list[Replacement] = []
        for task, each in sdm.networks(model).items():
            for path, module in each.named_modules(prefix=task):
                if network.is_block(module):
                    self._replacements.append(FusedBlock(path, module))
                elif network.is_cell_embedding(module):
                    self._replacements.append(FusedCells(path, module))
        for replacement in self._replacements:
            vars(replacement.module).setdefault(replacement.method, replacement)
        model.default_recipe = self._default_recipe

    def prepare(self) -> None:
        """Compiles and checks the kernels for the model's device and the current autocast type.

        A call does this by itself if need be, and then takes seconds longer.
        """
        with contextlib.suppress(NotCovered, StopIteration):
            device = next(self._model.parameters()).device
            if (key := (device, *arithmetic(device))) not in self._prepared:
                for replacement in self._replacements:
                    with contextlib.suppress(NotCovered):
                        replacement.verdict(replacement.kind())
                self._prepared.add(key)

    def stats(self) -> list[LayoutStats]:
        """`kept` for each module that ran fused, and `declined` for all that was left out."""
        found = [each for replacement in self._replacements for each in _stats(replacement)]
        if reason := _levels_changed():
            found.append(LayoutStats(_LEVELS, state=State.DECLINED, reason=reason))
        return found

    def clear(self) -> None:
        for replacement in self._replacements:
            replacement.clear()

    def remove(self) -> None:
        for each in sdm.networks(self._model).values():
            unfuse(each)
        if vars(self._model).get("default_recipe") == self._default_recipe:
            del self._model.default_recipe
        with contextlib.suppress(*sdm.MISFITS):  # As if it has not been fitted.
            _swap_levels(sdm.execution_in(sdm.fitted_state(self._model)).recipe, fused=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_prepared": set()}

    def _default_recipe(self) -> Any:
        recipe = sdm.own_method(self._model, "default_recipe")()
        if not _levels_changed():
            _swap_levels(recipe, fused=True)
        return recipe


def unfuse(root: Module) -> None:
    for module in root.modules():
        for name in [name for name, x in vars(module).items() if isinstance(x, Replacement)]:
            del vars(module)[name]


def _levels_changed() -> str | None:
    try:
        sources.check(sources.LEVELS)
    except NotCovered as reason:
        return str(reason)
    return None


def _swap_levels(recipe: Any, fused: bool) -> None:
    from harness.acceleration.fusion import levels  # Late, since it subclasses a private class.

    levels.swap(recipe, fused)


def _stats(replacement: Replacement) -> Iterator[LayoutStats]:
    name = replacement.name
    reasons = {why: calls for (idle, why), calls in replacement.passed.items() if not idle}
    try:
        replacement.kind()
    except Changed as reason:
        reasons.setdefault(str(reason), 0)
    except NotCovered:
        pass
    if next(replacement.module.parameters()).is_cuda:
        reasons |= {why: calls for (idle, why), calls in replacement.passed.items() if idle}
    if replacement.fused:
        yield LayoutStats(name, state=State.KEPT, reason="fused", calls=replacement.fused)
    for kernel, why in replacement.left_out.items():
        yield LayoutStats(name, state=State.DECLINED, reason=f"the {kernel} are left out: {why}")
    for why, calls in reasons.items():
        yield LayoutStats(name, state=State.DECLINED, reason=why, calls=calls)
