"""Puts graph caches onto a model of structured-data-models. `graph_full` is this same code."""

import functools
import weakref
from collections.abc import Hashable
from typing import Any, Self

import torch

from graphcache import GraphCache, LayoutStats, Payback, ReadOnly
from graphcache.backend import Backend
from harness.models.sdm.text import Vocabulary
from harness.upstream import sdm

CALL, RECIPE_FIT, PREDICT, CACHED_PREDICT = "call", "recipe fit", "predict", "cached predict"
_REPLACED = ("forward", "fit", "predict", "default_recipe")
# A replay is several times quicker, so with no hint a capture is soon worth its risk.
_POLICY = Payback(max_loss=0.25)
# A key/value cache that is replayed stands on the device once, and again in two graphs' inputs.
_CACHE_COPIES = 4
_NEW_FIT = "its fit was not replayed either"


def accelerate(model: Any, **options: Any) -> "Accelerated":
    """Makes the model's call, `fit` and `predict` replay CUDA graphs, with the same bits.

    The options are `GraphCache`'s `policy`, `max_memory_share`, `verify`, `warn` and `backend`.
    """
    return Accelerated(model, **options)


class Accelerated:
    """The whole calls are guarded caches. The network and the power transform's search are pieces
    of them, which still replay where a whole call's layout is new or its guards fail."""

    def __init__(
        self,
        model: Any,
        *,
        max_memory_share: float = 0.1,
        warn: bool = True,
        backend: Backend | None = None,
        **options: Any,
    ) -> None:
        networks = sdm.networks(model)
        if any(name in vars(model) for name in _REPLACED):
            raise ValueError("this model is already accelerated or patched: remove() that first")
        options.setdefault("policy", _POLICY)
        options.update(max_memory_share=max_memory_share, backend=backend)
        self._model, self._memory_share = model, max_memory_share
        self._device_type = backend.device_type if backend else "cuda"
        self._fit: _Fit | None = None
        parts = list(model.children())
        self._whole = {
            name: GraphCache(function, guarded=True, modules=modules, warn=warn, **options)
            for name, function, modules in (
                (CALL, self._eager_call, parts),
                (RECIPE_FIT, self._eager_fit_recipe, []),
                (PREDICT, self._eager_predict_fitted, parts),
                (CACHED_PREDICT, self._eager_predict_cached, parts),
            )
        }
        self._searches = [
            GraphCache(functools.partial(search), warn=False, **options)
            for search in sdm.power_searches(model.default_recipe())
        ]
        self.caches = {
            **self._whole,
            **{f"network ({t})": GraphCache(n, warn=False, **options) for t, n in networks.items()},
            **{f"power search {i}": cache for i, cache in enumerate(self._searches, 1)},
        }
        """By the part of the model that each serves."""
        for name in _REPLACED:
            setattr(model, name, getattr(self, f"_own_{name}"))

    def stats(self) -> dict[str, list[LayoutStats]]:
        """Each part's layouts, and what was decided for them."""
        return {part: found for part, cache in self.caches.items() if (found := cache.stats())}

    def expect(self, calls: int, group: Hashable = None) -> None:
        """Announces how many calls or predictions are to come, as `GraphCache.expect` does."""
        for cache in self._whole.values():
            cache.expect(calls, group)

    def remove(self) -> None:
        """Frees the graphs, and leaves the model as it was, with whatever it has been fitted on."""
        for cache in self.caches.values():
            cache.remove()
        for name in _REPLACED:
            if getattr(vars(self._model).get(name), "__self__", None) is self:
                delattr(self._model, name)
        self._fit = None

    def fit_recipe(self, context: Any, target: Any, num_estimators: int, generator: Any) -> Any:
        """The first half of the model's call, as NVIDIA's benchmark adapter splits it."""
        fit = self._whole[RECIPE_FIT] if self._serves(context) else self._eager_fit_recipe
        fitted = fit(context, target, num_estimators, generator)
        if self._whole[PREDICT].held_bytes or not fitted.is_keyed:
            return fitted
        # Putting a replayed fit together is no work of an eager prediction. As a deferred state,
        # it is also not taken apart again before a recording.
        whole = fitted.value
        return ReadOnly.deferred(lambda: whole, fitted.parts)

    def predict_fitted(self, fitted: Any, query: Any, **options: Any) -> Any:
        if not self._serves(query):
            return self._eager_predict_fitted(fitted, query, **options)
        if not fitted.is_keyed:  # Taking it apart would cost a tenth of the prediction.
            return self._whole[PREDICT].pass_through(_NEW_FIT, fitted, query, **options)
        return self._whole[PREDICT](fitted, query, **options)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_fit": None}

    def _serves(self, table: Any, callbacks: Any = None) -> bool:
        """In training mode, and for callbacks, the model turns gradients on."""
        return table.device.type == self._device_type and not (self._model.training or callbacks)

    def _own_default_recipe(self) -> Any:
        recipe = type(self._model).default_recipe()
        sdm.replace_power_searches(recipe, [_Shared(search) for search in self._searches])
        return recipe

    def _own_forward(
        self, x_context: Any, y_context: Any, x_query: Any, *args: Any, **kwargs: Any
    ) -> Any:
        tables = x_context, y_context, x_query
        if not self._serves(x_query, kwargs.get("callbacks")):
            return self._eager_call(*tables, *args, **kwargs)
        with torch.inference_mode():
            text = sdm.text_categories(x_context), sdm.text_categories(y_context)
            comparable = text[0].keys() == sdm.text_categories(x_query).keys()
            if not (any(text) and comparable and kwargs.get("recipe") is None):
                return self._whole[CALL](*tables, *args, **kwargs)
            words = Vocabulary([*text[0].values(), *text[1].values()])
            out = self._whole[CALL](*map(words.encode_table, tables), *args, **kwargs)
            return words.decode_columns(out) if text[1] else out

    def _own_fit(self, x: Any, y: Any, *args: Any, **kwargs: Any) -> None:
        type(self._model).fit(self._model, x, y, *args, **kwargs)
        text = [
            sdm.text_categories(table) if kwargs.get("recipe") is None else {} for table in (x, y)
        ]
        fitted = sdm.fitted_state(self._model)
        sdm.restore_power_searches(sdm.execution_in(fitted))
        self._fit = _Fit(fitted, set(text[0]), bool(text[1]))

    def _own_predict(self, x: Any, related_tables: Any = None, **kwargs: Any) -> Any:
        fitted = sdm.fitted_state(self._model)
        if fitted is not None and related_tables is None and self._serves(x, any(kwargs.values())):
            if self._fit is None or self._fit.original() is not fitted:
                self._fit = _Fit(fitted, set(), False)
            fit = self._fit
            comparable = not fit.has_text or sdm.text_categories(x).keys() == fit.text_columns
            if comparable and self._has_room(fit.nbytes, x.device):
                with torch.inference_mode():
                    return fit.predict(self._whole[CACHED_PREDICT], x)
        return type(self._model).predict(self._model, x, related_tables, **kwargs)

    def _has_room(self, nbytes: int, device: torch.device) -> bool:
        if device.type != "cuda":
            return True
        total = torch.cuda.get_device_properties(device).total_memory
        return _CACHE_COPIES * nbytes <= self._memory_share * total

    def _eager_call(self, *args: Any, **kwargs: Any) -> Any:
        return type(self._model).forward(self._model, *args, **kwargs)

    def _eager_fit_recipe(self, *args: Any) -> ReadOnly[Any]:
        fitted = sdm.fit_recipe(self._model, *args)
        sdm.restore_power_searches(fitted.execution)
        return ReadOnly(fitted)

    def _eager_predict_fitted(self, fitted: ReadOnly[Any], query: Any, **options: Any) -> Any:
        return sdm.predict_fitted(self._model, fitted.value, query, **options)

    def _eager_predict_cached(self, state: ReadOnly[Any], query: Any) -> Any:
        return sdm.predict_cached(self._model, state.value, query)


class _Fit:
    """The model's fitted state as a graph's input: on the device, and with numbers for text."""

    def __init__(self, fitted: Any, text_columns: set[str], text_classes: bool) -> None:
        self._states: dict[torch.device, tuple[ReadOnly[Any], Vocabulary]] = {}
        # The copies go when the model is cleared or fitted again.
        self.original = weakref.ref(fitted, lambda _, states=self._states: states.clear())  # type: ignore[misc]
        self.nbytes = fitted.size()
        self.text_columns, self._text_classes = text_columns, text_classes
        self.has_text = bool(text_columns) or text_classes

    def predict(self, cache: GraphCache, query: Any) -> Any:
        if query.device not in self._states:
            fitted = self.original().to(query.device)  # type: ignore[union-attr]
            words = Vocabulary(sdm.text_in_state(fitted) if self.has_text else [])
            state = sdm.recode_state(fitted, words.encode) if self.has_text else fitted
            self._states[query.device] = ReadOnly(state), words
        state, words = self._states[query.device]
        out = cache(state, words.encode_table(query) if self.text_columns else query)
        return words.decode_columns(out) if self._text_classes else out


class _Shared:
    """A cache in a processor. The recipe copies its processors, and a copied cache starts empty."""

    def __init__(self, cache: GraphCache) -> None:
        self._cache = cache

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._cache(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
