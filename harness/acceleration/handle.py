"""Puts replay and fusion onto a model, and takes them off. `graph_fused` is this same code."""

import copy
import itertools
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import torch

from graphcache import GraphCache, GraphCacheWarning, LayoutStats, ReadOnly
from harness.acceleration.fusion import Fusion, unfuse
from harness.acceleration.replay.calls import Calls, Fitted
from harness.acceleration.upstream import model as sdm

FUSED = "fused kernels"
"""Their part in `stats()`."""
_CALLS = ("forward", "fit", "predict")
_REPLACED = (*_CALLS, "default_recipe", "__getstate__")
_HANDLE = "_accelerated"


def accelerate(model: Any, *, fused: bool = True, **options: Any) -> "Accelerated":
    """Makes the model's call, `fit` and `predict` quicker on a GPU, with the same bits.

    They replay CUDA graphs and, unless `fused=False`, run fused kernels. The other options are
    `GraphCache`'s `policy`, `max_memory_share`, `verify`, `warn` and `backend`.
    """
    return Accelerated(model, fused=fused, **options)


class Accelerated:
    def __init__(self, model: Any, *, fused: bool = True, **options: Any) -> None:
        sdm.networks(model)
        _release_copy(model)
        if any(name in vars(model) for name in _REPLACED):
            raise ValueError("this model is already accelerated or patched: remove() that first")
        self._model, self._is_copy = model, False
        self._calls: Calls | None = None
        self.fusion: Fusion | None = None
        self.misfit: str | None = None
        """Why the model was left as it was, if its package is not the one that this expects."""
        try:
            sdm.check_names(model)
            self.fusion = Fusion(model) if fused else None
        except sdm.MISFITS as error:
            self._give_up(error)
            return
        try:
            self._calls = Calls(model, **options)
        except BaseException:
            self.remove()
            raise
        self._install()

    @property
    def caches(self) -> dict[str, GraphCache]:
        """By the part of the model that each serves."""
        return self._calls.caches if self._calls else {}

    def stats(self) -> dict[str, list[LayoutStats]]:
        """Each part's layouts, and what was decided for them."""
        found = {part: cache.stats() for part, cache in self.caches.items()}
        found[FUSED] = self.fusion.stats() if self.fusion else []
        return {part: each for part, each in found.items() if each}

    def expect(self, calls: int, group: Hashable = None) -> None:
        """Announces how many calls or predictions are to come, as `GraphCache.expect` does."""
        if self._calls:
            self._calls.expect(calls, group)

    def clear(self) -> None:
        """Frees the graphs, and forgets every measurement and hint."""
        for part in self._parts():
            part.clear()

    def remove(self) -> None:
        """Frees the graphs, and leaves the model as it was, with whatever it has been fitted on."""
        attributes = vars(self._model)
        if attributes.get(_HANDLE) is self:
            del attributes[_HANDLE]
            for name in _REPLACED:
                if getattr(attributes.get(name), "__self__", None) in (self, self._calls):
                    del attributes[name]
        for part in self._parts():
            part.remove()
        self._calls = self.fusion = None

    def fit_recipe(self, context: Any, target: Any, num_estimators: int, generator: Any) -> Fitted:
        """The first half of the model's call, as NVIDIA's benchmark adapter splits it."""
        arguments = context, target, num_estimators, generator
        if self._calls is None:
            return Fitted(ReadOnly(sdm.fit_recipe(self._model, *arguments)))
        return self._calls.fit_recipe(*arguments)

    def predict_fitted(self, fitted: Fitted, query: Any, **options: Any) -> Any:
        if self._calls is None:
            query = fitted.levels.encode(query) if fitted.levels else query
            return sdm.predict_fitted(self._model, fitted.state.value, query, **options)
        if self.fusion:
            self.fusion.prepare()
        return self._calls.predict_fitted(fitted, query, **options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _is_copy=True)
        if self._calls:
            self._install()

    def _parts(self) -> list[Calls | Fusion]:
        return [part for part in (self._calls, self.fusion) if part is not None]

    def _install(self) -> None:
        assert self._calls is not None
        own = {name: getattr(self, f"_own_{name}") for name in _CALLS}
        own |= {"default_recipe": self._calls.default_recipe, "__getstate__": self._model_state}
        vars(self._model).update(own, **{_HANDLE: self})

    def _model_state(self) -> dict[str, Any]:
        """Without the methods, which are bound to the original. A copy of the handle puts its own
        onto a deep copy, and a shallow one keeps the model's."""
        kind: Any = type(self._model)
        state = kind.__getstate__(self._model)
        return {name: value for name, value in state.items() if name not in _REPLACED}

    def _own_forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._call("forward", args, kwargs)

    def _own_fit(self, *args: Any, **kwargs: Any) -> Any:
        return self._call("fit", args, kwargs)

    def _own_predict(self, *args: Any, **kwargs: Any) -> Any:
        return self._call("predict", args, kwargs)

    def _call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        plain: Callable[..., Any] = getattr(type(self._model), name)
        if self._calls is None:
            return plain(self._model, *args, **kwargs)
        generator = kwargs.get("generator")
        seed = generator.get_state() if isinstance(generator, torch.Generator) else None
        try:
            if self.fusion:
                self.fusion.prepare()
            return getattr(self._calls, name)(*args, **kwargs)
        except sdm.MISFITS as error:
            misfit = error
        if seed is not None:
            kwargs["generator"].set_state(seed)
        # If this fails too, the mistake is the caller's, and the acceleration stays.
        result = plain(self._model, *args, **kwargs)
        self._give_up(misfit)
        return result

    def _give_up(self, error: Exception) -> None:
        self.remove()
        self.misfit = f"accelerate does not fit this model's code ({type(error).__name__}: {error})"
        warnings.warn(
            f"{self.misfit}, so the model runs as it did before. "
            "It is written for structured-data-models 0.2.1.",
            GraphCacheWarning,
            stacklevel=4,
        )


def _release_copy(model: Any) -> None:
    """A copy of an accelerated model comes with no handle on which to call `remove`."""
    handle = vars(model).get(_HANDLE)
    if handle is None:
        return
    if handle._model is model:
        if handle._is_copy:
            handle.remove()
        return
    # A shallow copy shares the original's networks. It gets its own, around the same weights.
    del vars(model)[_HANDLE]
    shared = {id(each): each for each in itertools.chain(model.parameters(), model.buffers())}
    model._modules = copy.deepcopy(model._modules, shared)
    for network in sdm.networks(model).values():
        if isinstance(cache := vars(network).get("forward"), GraphCache):
            cache.remove()
        unfuse(network)
