"""The model's call, `fit` and `predict`, each behind a graph cache."""

import contextlib
import copy
import functools
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, Self

import torch

from graphcache import GraphCache, ReadOnly, SharedMemory
from graphcache.backends.base import Backend
from graphcache.context import REACHES
from harness.acceleration.base import POLICY
from harness.acceleration.omissions import Omissions
from harness.acceleration.replay import shortcuts
from harness.acceleration.replay.arguments import leading, takes_default_recipe
from harness.acceleration.replay.folds import Folds, Likeness
from harness.acceleration.replay.key_values import Fill, Fit
from harness.acceleration.replay.text import Vocabulary
from harness.acceleration.upstream import model as sdm
from harness.acceleration.upstream import recipe as sdm_recipe
from harness.acceleration.upstream import tables
from harness.acceleration.upstream.misfit import Misfit, Part
from harness.acceleration.upstream.recipe import Levels, Unpack

CALL, RECIPE_FIT, PREDICT, CACHED_PREDICT = "call", "recipe fit", "predict", "cached predict"
# A key/value cache that is replayed stands on the device once, and again in two graphs' inputs.
_CACHE_COPIES = 4
# A larger recording would lift the peak over eager's, and its call waits for the device.
_RECORDING_SHARE = 0.0125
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
        omissions: Omissions,
        *,
        max_memory_share: float = 0.1,
        warn: bool = True,
        backend: Backend | None = None,
        **options: Any,
    ) -> None:
        self.off: set[Part] = set()
        """The parts that do not fit the model's code."""
        self._omissions, self._has_tried_shortcuts = omissions, False
        networks = sdm.networks(model)
        options.setdefault("policy", POLICY)
        options.setdefault("max_recording_share", min(max_memory_share, _RECORDING_SHARE))
        options.update(max_memory_share=max_memory_share, backend=backend)
        self._model, self._memory_share = model, max_memory_share
        self._device_type = backend.device_type if backend else "cuda"
        self._fit: Fit | None = None
        self._fit_off: set[Part] = set()
        self._folds = Folds()
        self._new_recipe = model.default_recipe
        self._recipe = recipe = model.default_recipe()
        self._encoder = None
        parts = list(model.children())
        # Requests of many sizes give it a graph each, and are slow to repeat at first.
        own = {CACHED_PREDICT: {"memory": SharedMemory(), "warn": False}}
        whole: Any = functools.partial(GraphCache, guarded=True, **options)
        piece: Any = functools.partial(GraphCache, warn=False, **options)
        self._whole = {
            name: whole(function, modules=modules, **own.get(name, {"warn": warn}))
            for name, function, modules in (
                (CALL, self._eager_call, parts),
                (RECIPE_FIT, self._eager_fit, []),
                (PREDICT, self._eager_predict_fitted, parts),
                (CACHED_PREDICT, self._eager_predict_cached, parts),
            )
        }
        try:
            searches = sdm_recipe.power_searches(recipe)
        except Misfit as misfit:
            self._leave_out(misfit)
            searches = []
        self._searches = [piece(functools.partial(search)) for search in searches]
        self.caches = {
            **self._whole,
            **{f"network ({t})": piece(n, memory=SharedMemory()) for t, n in networks.items()},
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

    def note_refusals(self) -> None:
        if next(self._model.parameters()).device.type != self._device_type:
            return
        for part, cache in self.caches.items():
            for reason in cache.refusals:
                self._omissions.note(f"the replay of {part}", reason)

    def fit_recipe(self, context: Any, target: Any, num_estimators: int, generator: Any) -> Fitted:
        if not self._serves(context):
            return Fitted(self._eager_fit_recipe(None, context, target, num_estimators, generator))
        if levels := self._prepare(RECIPE_FIT, context):
            context = levels.context
        arguments = levels and levels.unpack, context, target, num_estimators, generator
        state = self._fit_recipe(PREDICT, False, *arguments)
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

    def _leave_out(self, misfit: Misfit) -> None:
        self.off.add(misfit.part)
        self._omissions.note(misfit.part, str(misfit))

    def _serves(self, table: Any, callbacks: Any = None) -> bool:
        """In training mode, and for callbacks, the model turns gradients on."""
        device = getattr(table, "device", None)
        if getattr(device, "type", None) != self._device_type or self._model.training or callbacks:
            return False
        if not self._has_tried_shortcuts:
            self._has_tried_shortcuts = True
            for misfit in shortcuts.misfits(sdm.own_method(self._model, "default_recipe")):
                self._leave_out(misfit)
            if Part.LEVELS not in self.off:
                self._encoder = sdm_recipe.level_encoder(self._new_recipe())
        return True

    def _prepare(self, part: str, context: Any, may_encode: bool = True) -> Levels | None:
        """Where folds differ in their levels, those are encoded eagerly, ahead of the graph."""
        if Part.LEVELS in self.off:
            return None
        likeness = self._folds.see(context)
        if likeness is Likeness.SAME:
            self._whole[part].expect_repeats()
        differ = may_encode and likeness is Likeness.OTHER_LEVELS
        if not (differ and Levels.can_encode(context)):
            return None
        return Levels(self._encoder, context, with_lookup=Part.LOOKUP not in self.off)

    def _fit_recipe(self, reader: str, *arguments: Any) -> ReadOnly[Any]:
        cache = self._whole[RECIPE_FIT]
        held_bytes = cache.held_bytes
        state: ReadOnly[Any] = cache(*arguments)
        if cache.held_bytes > held_bytes:  # Its predictions repeat as often as it does.
            self._whole[reader].expect_repeats()
        return state

    def default_recipe(self, unpack: Unpack | None = None) -> Any:
        recipe = self._new_recipe()
        self._share_searches(recipe.features)
        if unpack is not None:
            unpack.put_into(recipe)
        return recipe

    def _share_searches(self, features: Any) -> None:
        if Part.SEARCH not in self.off:
            sdm_recipe.replace_power_searches(features, [*map(_Shared, self._searches)])

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        given, args, kwargs = leading(("x_context", "y_context", "x_query"), args, kwargs)
        if (
            not given
            or Part.CALL in self.off
            or not self._serves(given[2], kwargs.get("callbacks"))
        ):
            return type(self._model).forward(self._model, *given, *args, **kwargs)
        x_context, y_context, x_query = given
        with torch.inference_mode():
            is_default = takes_default_recipe(args, kwargs)
            plain = is_default and Part.LEVELS not in self.off and tables.is_plain(x_query)
            if levels := self._prepare(CALL, x_context, plain):
                x_context, x_query = levels.context, levels.encode(x_query)
            call = functools.partial(self._whole[CALL], levels and levels.unpack)
            given = x_context, y_context, x_query
            text = [self._text_in(each) for each in given]
            comparable = text[0].keys() == text[2].keys() and kwargs.get("recipe") is None
            if not (any(text) and comparable):
                return call(*given, *args, **kwargs)
            words = Vocabulary([*text[0].values(), *text[1].values()])
            out = call(*map(words.encode_table, given), *args, **kwargs)
            return words.decode_columns(out) if text[1] else out

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        model = self._model
        given, args, kwargs = leading(("x", "y"), args, kwargs)
        serves = bool(given) and self._serves(given[0], kwargs.get("callbacks"))
        fills = serves and Part.NETWORK_FIT not in self.off
        replays = serves and kwargs.get("generator") is not None
        with contextlib.ExitStack() as stack:
            for fill in self._fills.values() if fills else ():
                stack.enter_context(fill.installed())
            if takes_default_recipe(args, kwargs):
                stack.enter_context(self._fitting(given[0] if replays else None))
            fit = sdm.fit if fills else type(model).fit
            return fit(model, *given, *args, **kwargs)

    @contextlib.contextmanager
    def _fitting(self, replayed_context: Any) -> Iterator[None]:
        """Gives the model's `fit` its default recipe, and leaves nothing of ours in that."""
        context = replayed_context
        if context is None or Part.RECIPE_FIT in self.off or self._text_in(context):
            recipe = self.default_recipe()
        else:
            self._prepare(RECIPE_FIT, context, may_encode=False)  # `predict` must read the fit.
            recipe = self._new_recipe()
            sdm_recipe.divert_fit(recipe, self._fit_features)
        usual, self._model.default_recipe = self._model.default_recipe, lambda: recipe
        try:
            yield
        finally:
            self._model.default_recipe = usual
            sdm_recipe.undivert_fit(recipe.features)
            sdm_recipe.restore_power_searches(recipe.features)

    def _fit_features(self, features: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        generator = kwargs.pop("generator", None)
        state = self._fit_recipe(
            CACHED_PREDICT, True, ReadOnly((features, args, kwargs)), generator
        )
        return state.value

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        given, args, kwargs = leading(("x",), args, kwargs)
        is_plain = given and all(each is None for each in (*args, *kwargs.values()))
        if is_plain and Part.PREDICT not in self.off and self._serves(query := given[0]):
            fit = self._current_fit()
            if fit and fit.takes(query) and self._has_room(fit.nbytes, query.device):
                with torch.inference_mode():
                    return fit.predict(self._whole[CACHED_PREDICT], query)
        return type(self._model).predict(self._model, *given, *args, **kwargs)

    def _current_fit(self) -> Fit | None:
        fitted = sdm.fitted_state(self._model)
        if fitted is None:
            return None
        if self._fit is None or self._fit.original() is not fitted or self._fit_off != self.off:
            self._fit = Fit(fitted, None if Part.TEXT in self.off else self._recipe)
            self._fit_off = set(self.off)
        return self._fit

    def _text_in(self, table: Any) -> dict[str, Any]:
        return {} if Part.TEXT in self.off else tables.text_categories(table)

    def _has_room(self, nbytes: int, device: torch.device) -> bool:
        if device.type != "cuda":
            return True
        total = torch.cuda.get_device_properties(device).total_memory
        fits = _CACHE_COPIES * nbytes <= self._memory_share * total
        if not fits:
            self._omissions.note(
                "the replay of this fit", "the key/value cache is too large for max_memory_share"
            )
        return fits

    def _with_recipe(self, unpack: Unpack | None) -> Any:
        return sdm.twin(self._model, default_recipe=lambda: self.default_recipe(unpack))

    def _eager_call(self, unpack: Unpack | None, /, *args: Any, **kwargs: Any) -> Any:
        model = self._model if unpack is None else self._with_recipe(unpack)
        return sdm.call(model, *args, **kwargs)

    def _eager_fit(self, features_alone: bool, *args: Any) -> ReadOnly[Any]:
        return self._eager_fit_features(*args) if features_alone else self._eager_fit_recipe(*args)

    def _eager_fit_features(self, given: ReadOnly[Any], generator: Any) -> ReadOnly[Any]:
        unfitted, args, kwargs = given.value
        # A tensor's own deep copy goes past the dispatcher, and so could not be recorded.
        features = copy.deepcopy(unfitted, {id(each): each.clone() for each in unfitted.buffers()})
        self._share_searches(features)
        table = sdm_recipe.fit_features(features, *args, **kwargs, generator=generator)
        sdm_recipe.restore_power_searches(features)
        return ReadOnly((features, table))

    def _eager_fit_recipe(self, unpack: Unpack | None, *args: Any) -> ReadOnly[Any]:
        fitted = sdm.fit_recipe(self._with_recipe(unpack), *args)
        sdm_recipe.restore_power_searches(fitted.execution.recipe.features)
        return ReadOnly(fitted)

    def _eager_predict_fitted(self, fitted: ReadOnly[Any], query: Any, **options: Any) -> Any:
        return sdm.predict_fitted(self._model, fitted.value, query, **options)

    def _eager_predict_cached(self, state: ReadOnly[Any], query: Any) -> Any:
        return sdm.predict_cached(self._model, state.value, query)


class _Shared:
    """A cache in a processor. The recipe copies its processors, and a copied cache starts empty."""

    def __init__(self, cache: GraphCache) -> None:
        self._cache = cache

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._cache(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def _code_behind(calls: Calls) -> list[Any]:
    """Its own state decides no result, and the model's fit reaches a graph as an argument."""
    recipe = calls._recipe
    steps = (each for part in (recipe.features, recipe.target) for each in part.modules())
    methods = [each for name, each in vars(Calls).items() if name.startswith(("_eager", "_with"))]
    return [type(calls._model), *map(type, steps), Calls.default_recipe, *methods]


REACHES[Calls] = _code_behind
