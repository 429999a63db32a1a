"""Puts replay and fusion onto a model of structured-data-models, and takes them off."""

import copy
import itertools
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import torch

from graphcache import GraphCache, LayoutStats, ReadOnly
from harness.acceleration import stand_in
from harness.acceleration.base import Handle, Row, row_of
from harness.acceleration.fusion import Fusion
from harness.acceleration.omissions import Omissions
from harness.acceleration.replay.calls import Calls, Fitted
from harness.acceleration.upstream import model as sdm
from harness.acceleration.upstream.misfit import Misfit, Part

_CALLS = ("forward", "fit", "predict")
_REPLACED = (*_CALLS, "default_recipe", "__getstate__")
_HANDLE = "_accelerated"


class Accelerated(Handle):
    def __init__(self, model: Any, *, fused: bool = True, **options: Any) -> None:
        _release_copy(model)
        if any(name in vars(model) for name in _REPLACED):
            raise ValueError("this model is already accelerated or patched: remove() that first")
        super().__init__(model, Omissions(options.get("warn", True)))
        self._is_copy = False
        self._calls: Calls | None = None
        self.fusion: Fusion | None = None
        try:
            with self._omissions.gathered():
                sdm.require_usual_parts(model)
                self.fusion = Fusion(model, self._omissions) if fused else None
                self._calls = Calls(model, self._omissions, **options)
        except Misfit as misfit:
            self.remove()
            self.misfit = f"accelerate does not fit this model's code: {misfit}"
            self._omissions.note(misfit.part, str(misfit))
        except BaseException:
            self.remove()
            raise
        else:
            self._install()

    @property
    def caches(self) -> dict[str, GraphCache]:
        return self._calls.caches if self._calls else {}

    def fused_stats(self) -> list[LayoutStats]:
        return self.fusion.stats() if self.fusion else []

    def expect(self, calls: int, group: Hashable = None) -> None:
        if self._calls:
            self._calls.expect(calls, group)

    def clear(self) -> None:
        for part in self._parts():
            part.clear()

    def remove(self) -> None:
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
        return self._call("fit_recipe", arguments, {}, generator)

    def predict_fitted(self, fitted: Fitted, query: Any, **options: Any) -> Any:
        if self._calls is None:
            query = fitted.levels.encode(query) if fitted.levels else query
            return sdm.predict_fitted(self._model, fitted.state.value, query, **options)
        return self._call("predict_fitted", (fitted, query), options, options.get("generator"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _is_copy=True)
        if self._calls:
            self._install()

    def _request(self, rows: Any) -> Any:
        return self._model.predict(rows)

    def _rows(self) -> Iterator[Row]:
        called = {part: x for part, x in self.caches.items() if x.stats() or x.bypassed}
        yield from (row_of(part, cache) for part, cache in called.items())
        off = self._calls.off if self._calls else ()
        yield from (Row(part, "nothing", self._omissions.reasons[part]) for part in sorted(off))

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
        return self._call("forward", args, kwargs, kwargs.get("generator"))

    def _own_fit(self, *args: Any, **kwargs: Any) -> Any:
        return self._call("fit", args, kwargs, kwargs.get("generator"))

    def _own_predict(self, *args: Any, **kwargs: Any) -> Any:
        return self._call("predict", args, kwargs, None)

    def _call(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], generator: Any
    ) -> Any:
        """A part that turns out not to fit is left out, and the call is made again without it."""
        calls = self._calls
        if calls is None:
            return getattr(type(self._model), name)(self._model, *args, **kwargs)
        generators = [] if name == "predict" else self._generators(generator)
        seeds = [each.get_state() for each in generators]
        misfits: dict[Part, str] = {}
        with self._omissions.gathered():
            if self.fusion:
                self.fusion.prepare()
            try:
                while True:
                    try:
                        result = getattr(calls, name)(*args, **kwargs)
                        break
                    except Misfit as misfit:
                        if misfit.part in calls.off:
                            raise misfit.__cause__ or misfit from None
                        misfits[misfit.part] = str(misfit)
                    self._switch(misfits, on=False)
                    for each, seed in zip(generators, seeds, strict=True):
                        each.set_state(seed)
            except BaseException:
                self._switch(misfits, on=True)  # It fails without them too: the caller's mistake.
                raise
            for part, reason in misfits.items():
                self._omissions.note(part, reason)
            calls.note_refusals()
        return result

    def _generators(self, given: Any) -> list[torch.Generator]:
        if isinstance(given, torch.Generator):
            return [given]
        device = next(self._model.parameters()).device
        own = [torch.cuda.default_generators[device.index]] if device.type == "cuda" else []
        return [torch.default_generator, *own]

    def _switch(self, parts: Iterable[Part], on: bool) -> None:
        assert self._calls is not None
        for part in parts:
            (self._calls.off.discard if on else self._calls.off.add)(part)
            if part is Part.ALIGNMENT and self.fusion:
                self.fusion.set_alignment(fused=on)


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
        stand_in.remove_from(network)
