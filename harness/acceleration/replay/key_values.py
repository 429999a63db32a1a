"""The key/value cache that a model's `fit` leaves for `predict`, as graphs make and read it."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from graphcache import GraphCache, ReadOnly, unwatched
from harness.acceleration.replay.text import Vocabulary
from harness.acceleration.upstream import model as sdm
from harness.acceleration.upstream import recipe as sdm_recipe
from harness.acceleration.upstream import tables


@unwatched
class Fill:
    """The network's pass over the training rows. It changes its argument, which no replay can,
    so the graph returns the keys and values instead."""

    def __init__(self, network: torch.nn.Module, **options: Any) -> None:
        self._network = network
        self._forward = vars(network)["forward"]
        self.cache = GraphCache(self._fill, modules=[network], warn=False, **options)

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        self._network.forward = self
        try:
            yield
        finally:
            self._network.forward = self._forward

    def __call__(self, *args: Any, cache: Any = None, **kwargs: Any) -> Any:
        if not sdm.fills(cache):
            return self._forward(*args, cache=cache, **kwargs)
        out, added = self.cache(dict(cache), args, kwargs)
        sdm.take_over(cache, added)
        return out

    def _fill(self, given: dict[Any, Any], args: Any, kwargs: dict[str, Any]) -> Any:
        return sdm.fill_apart(self._forward.__wrapped__, given, *args, **kwargs)


class Fit:
    """The model's fitted state as a graph's input: on the device, and with numbers for text."""

    def __init__(self, fitted: Any, default_recipe: Any) -> None:
        """It reads all from the state, which may be of a fit before `accelerate`, or unpickled.

        With no `default_recipe` to compare the fit's with, text stays text.
        """
        self._states: dict[torch.device, tuple[ReadOnly[Any], Vocabulary]] = {}
        # The copies go when the model is cleared or fitted again.
        self.original = weakref.ref(fitted, lambda _, states=self._states: states.clear())  # type: ignore[misc]
        self.nbytes = sdm.size_of(fitted)
        columns = None
        if default_recipe is not None:
            columns = sdm_recipe.fitted_text_columns(sdm.recipe_in(fitted), default_recipe)
        self._text_columns = columns or []
        self._text_classes = columns is not None and tables.has_text_classes(fitted)
        self._has_text = any(self._text_columns) or self._text_classes

    def takes(self, query: Any) -> bool:
        """Numbers in place of text would hide the model's error at a column of the other kind."""
        return not self._has_text or tables.text_columns(query) == self._text_columns

    def predict(self, cache: GraphCache, query: Any) -> Any:
        device = query.device
        kept = self._states.get(device)
        state, words = kept or self._start_copy(device)
        out = cache(state, words.encode_table(query) if any(self._text_columns) else query)
        if kept is None:
            if device.type == "cuda":  # A later prediction may come on another stream.
                torch.cuda.current_stream(device).synchronize()
            self._states[device] = state, words
        return words.decode_columns(out) if self._text_classes else out

    def _start_copy(self, device: torch.device) -> tuple[ReadOnly[Any], Vocabulary]:
        """It overlaps the host's work, as the model's own copy does."""
        fitted = sdm.moved(self.original(), device)
        if not self._has_text:
            return ReadOnly(fitted), Vocabulary([])
        words = Vocabulary(tables.text_in_state(fitted))
        return ReadOnly(tables.recode_state(fitted, words.encode)), words
