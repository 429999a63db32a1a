"""The model's call, `fit` and `predict`, each behind a graph cache."""

import contextlib
import functools
from collections.abc import Hashable
from typing import Any, NamedTuple, Self

import torch

from graphcache import GraphCache, Payback, ReadOnly
from graphcache.backends.base import Backend
from harness.acceleration.replay.folds import Folds, Likeness
from harness.acceleration.replay.key_values import Fill, Fit
from harness.acceleration.replay.text import Vocabulary
from harness.acceleration.upstream import model as sdm
from harness.acceleration.upstream import recipe as sdm_recipe
from harness.acceleration.upstream.recipe import Levels, Unpack

CALL, RECIPE_FIT, PREDICT, CACHED_PREDICT = "call", "recipe fit", "predict", "cached predict"
# A replay is several times quicker, so with no hint a capture is soon worth its risk.
_POLICY = Payback(max_loss=0.25)
# A key/value cache that is replayed stands on the device once, and again in two graphs' inputs.
_CACHE_COPIES = 4
_NEW_FIT = "its fit was not replayed either"


class Fitted(NamedTuple):
    state: ReadOnly[Any]
    levels: Levels | None = None


class Calls:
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
        options.setdefault("policy", _POLICY)
        options.update(max_memory_share=max_memory_share, backend=backend)
        self._model, self._memory_share = model, max_memory_share
        self._device_type = backend.device_type if backend else "cuda"
        self._fit: Fit | None = None
        self._folds = Folds()
        self._new_recipe = model.default_recipe
        self._recipe = recipe = model.default_recipe()
        self._encoder = sdm_recipe.level_encoder(recipe)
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
            for search in sdm_recipe.power_searches(recipe)
        ]
        self.caches = {
            **self._whole,
            **{f"network ({t})": GraphCache(n, warn=False, **options) for t, n in networks.items()},
            **{f"power search {i}": cache for i, cache in enumerate(self._searches, 1)},
        }
        """By the part of the model that each serves."""
        self._fills = {f"network fit ({t})": Fill(n, **options) for t, n in networks.items()}
        self.caches |= {part: fill.cache for part, fill in self._fills.items()}

    def expect(self, calls: int, group: Hashable = None) -> None:
        self._folds.announce(group)
        for cache in (*self._whole.values(), *(fill.cache for fill in self._fills.values())):
            cache.expect(calls, group)

    def clear(self) -> None:
        self._folds = Folds()
        for cache in self.caches.values():
            cache.clear()

    def remove(self) -> None:
        for cache in self.caches.values():
            cache.remove()
        self._fit = None

    def fit_recipe(self, context: Any, target: Any, num_estimators: int, generator: Any) -> Fitted:
        if not self._serves(context):
            return Fitted(self._eager_fit_recipe(None, context, target, num_estimators, generator))
        if levels := self._prepare(RECIPE_FIT, context):
            context = levels.context
        arguments = levels and levels.unpack, context, target, num_estimators, generator
        state = self._fit_recipe(PREDICT, *arguments)
        if not self._whole[PREDICT].held_bytes:
            state.build()  # Putting a replayed fit together is no work of an eager prediction.
        return Fitted(state, levels)

    def predict_fitted(self, fitted: Fitted, query: Any, **options: Any) -> Any:
        state, levels = fitted
        query = levels.encode(query) if levels else query
        if not self._serves(query):
            return self._eager_predict_fitted(state, query, **options)
        if not state.is_keyed:  # Taking it apart would cost a tenth of the prediction.
            return self._whole[PREDICT].pass_through(_NEW_FIT, state, query, **options)
        return self._whole[PREDICT](state, query, **options)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_fit": None}

    def _serves(self, table: Any, callbacks: Any = None) -> bool:
        """In training mode, and for callbacks, the model turns gradients on."""
        return table.device.type == self._device_type and not (self._model.training or callbacks)

    def _prepare(self, part: str, context: Any, may_encode: bool = True) -> Levels | None:
        """Where folds differ in their levels, those are encoded eagerly, ahead of the graph."""
        likeness = self._folds.see(context)
        if likeness is Likeness.SAME:
            self._whole[part].expect_repeats()
        differ = may_encode and likeness is Likeness.OTHER_LEVELS and self._encoder is not None
        return Levels(self._encoder, context) if differ and Levels.can_encode(context) else None

    def _fit_recipe(self, reader: str, *arguments: Any) -> ReadOnly[Any]:
        cache = self._whole[RECIPE_FIT]
        held_bytes = cache.held_bytes
        state: ReadOnly[Any] = cache(*arguments)
        if cache.held_bytes > held_bytes:  # Its predictions repeat as often as it does.
            self._whole[reader].expect_repeats()
        return state

    def default_recipe(self, unpack: Unpack | None = None) -> Any:
        recipe = self._new_recipe()
        sdm_recipe.replace_power_searches(recipe, [_Shared(search) for search in self._searches])
        if unpack is not None:
            unpack.put_into(recipe)
        return recipe

    def forward(
        self, x_context: Any, y_context: Any, x_query: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if not self._serves(x_query, kwargs.get("callbacks")):
            return self._eager_call(None, x_context, y_context, x_query, *args, **kwargs)
        with torch.inference_mode():
            plain = _is_default(args, kwargs) and sdm_recipe.is_plain(x_query)
            if levels := self._prepare(CALL, x_context, plain):
                x_context, x_query = levels.context, levels.encode(x_query)
            call = functools.partial(self._whole[CALL], levels and levels.unpack)
            tables = x_context, y_context, x_query
            text = sdm.text_categories(x_context), sdm.text_categories(y_context)
            comparable = text[0].keys() == sdm.text_categories(x_query).keys()
            if not (any(text) and comparable and kwargs.get("recipe") is None):
                return call(*tables, *args, **kwargs)
            words = Vocabulary([*text[0].values(), *text[1].values()])
            out = call(*map(words.encode_table, tables), *args, **kwargs)
            return words.decode_columns(out) if text[1] else out

    def fit(self, x: Any, y: Any, *args: Any, **kwargs: Any) -> None:
        text = map(sdm.text_categories, (x, y))
        serves = self._serves(x, kwargs.get("callbacks"))
        with contextlib.ExitStack() as stack:
            for fill in self._fills.values() if serves else ():
                stack.enter_context(fill.installed())
            seeded = kwargs.get("generator") is not None
            if serves and seeded and _is_default(args, kwargs) and not any(text):
                sdm_recipe.fit_with(self._model, self._fit_for_cache, x, y, *args, **kwargs)
            else:
                type(self._model).fit(self._model, x, y, *args, **kwargs)
        sdm_recipe.restore_power_searches(sdm.execution_in(sdm.fitted_state(self._model)))

    def _fit_for_cache(self, context: Any, *arguments: Any) -> Any:
        self._prepare(RECIPE_FIT, context, may_encode=False)  # The model's `predict` must read it.
        return self._fit_recipe(CACHED_PREDICT, None, context, *arguments).value

    def predict(self, x: Any, related_tables: Any = None, **kwargs: Any) -> Any:
        fitted = sdm.fitted_state(self._model)
        if fitted is not None and related_tables is None and self._serves(x, any(kwargs.values())):
            if self._fit is None or self._fit.original() is not fitted:
                self._fit = Fit(fitted, self._recipe)
            fit = self._fit
            if fit.takes(x) and self._has_room(fit.nbytes, x.device):
                with torch.inference_mode():
                    return fit.predict(self._whole[CACHED_PREDICT], x)
        return type(self._model).predict(self._model, x, related_tables, **kwargs)

    def _has_room(self, nbytes: int, device: torch.device) -> bool:
        if device.type != "cuda":
            return True
        total = torch.cuda.get_device_properties(device).total_memory
        return _CACHE_COPIES * nbytes <= self._memory_share * total

    def _with_recipe(self, unpack: Unpack | None) -> Any:
        return sdm.twin(self._model, default_recipe=lambda: self.default_recipe(unpack))

    def _eager_call(self, unpack: Unpack | None, /, *args: Any, **kwargs: Any) -> Any:
        model = self._model if unpack is None else self._with_recipe(unpack)
        return type(model).forward(model, *args, **kwargs)

    def _eager_fit_recipe(self, unpack: Unpack | None, *args: Any) -> ReadOnly[Any]:
        fitted = sdm.fit_recipe(self._with_recipe(unpack), *args)
        sdm_recipe.restore_power_searches(fitted.execution)
        return ReadOnly(fitted)

    def _eager_predict_fitted(self, fitted: ReadOnly[Any], query: Any, **options: Any) -> Any:
        return sdm.predict_fitted(self._model, fitted.value, query, **options)

    def _eager_predict_cached(self, state: ReadOnly[Any], query: Any) -> Any:
        return sdm.predict_cached(self._model, state.value, query)


def _is_default(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a call takes the default recipe, and no related tables."""
    others = (value for name, value in kwargs.items() if name.startswith(("recipe", "related")))
    return all(value is None for value in (*args, *others))


class _Shared:
    """A cache in a processor. The recipe copies its processors, and a copied cache starts empty."""

    def __init__(self, cache: GraphCache) -> None:
        self._cache = cache

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._cache(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
