"""Whatever a call's code refers to may change between calls, and no replay answers with the old."""

import contextvars
import dataclasses
import functools
import itertools
import random
import sys
import threading
import types

import pytest
import torch

from graphcache import ReadOnly, State, opaque
from tests.graphcache.support import assert_same_bits, cached, captured

BOTH = pytest.mark.parametrize("is_guarded", [False, True])
SCALE, OPTIONS = 1.0, {"scale": 1.0}
VARIABLE, LOCAL = contextvars.ContextVar("scale", default=1.0), threading.local()
settings = sys.modules["settings_of_a_test"] = types.ModuleType("settings_of_a_test")


@pytest.fixture(autouse=True)
def as_at_first(monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 1.0)
    monkeypatch.setitem(globals(), "OPTIONS", {"scale": 1.0})
    LOCAL.scale = settings.scale = 1.0
    VARIABLE.set(1.0)


def scale():
    return SCALE


def set_global():
    globals()["SCALE"] = 2.0


def in_a_class():
    class Net(torch.nn.Module):
        options = {"scale": 1.0}  # noqa: RUF012

        def forward(self, x):
            return x * self.options["scale"]

    return Net(), lambda: Net.options.update(scale=2.0)


def in_a_methods_object():
    class Predictor:
        def predict(self, x):
            return x * self.scale

    predictor = Predictor()
    predictor.scale = 1.0
    return predictor.predict, lambda: setattr(predictor, "scale", 2.0)


def in_a_closure():
    factor = 1.0

    def change():
        nonlocal factor
        factor = 2.0

    return lambda x: x * factor, change


def in_a_default():
    def function(x, options={"scale": 1.0}):  # noqa: B006
        return x * options["scale"]

    return function, lambda: function.__defaults__[0].update(scale=2.0)


def behind_a_property_of_a_new_object():
    class Helper:
        @property
        def scale(self):
            return SCALE

    return lambda x: x * Helper().scale, set_global


def in_a_module_imported_inside():
    def function(x):
        from settings_of_a_test import scale

        return x * scale

    return function, lambda: setattr(settings, "scale", 2.0)


def in_reloaded_code():
    def helper():
        return 1.0

    return lambda x: x * helper(), lambda: setattr(helper, "__code__", (lambda: 2.0).__code__)


def in_a_layer_of_a_closure():
    layer = torch.nn.LeakyReLU(-1.0)
    return lambda x: layer(-x), lambda: setattr(layer, "negative_slope", -2.0)


PLACES = {
    "a global": lambda: (lambda x: x * SCALE, set_global),
    "a helper's global": lambda: (lambda x: x * scale(), set_global),
    "under torch's decorator": lambda: (torch.no_grad()(lambda x: x * SCALE), set_global),
    "an opaque step": lambda: (opaque(lambda x: x * SCALE), set_global),
    "a partial": lambda: (functools.partial(lambda f, x: x * f(), scale), set_global),
    "a global dict": lambda: (lambda x: x * OPTIONS["scale"], lambda: OPTIONS.update(scale=2.0)),
    "a module": lambda: (lambda x: x * settings.scale, lambda: setattr(settings, "scale", 2.0)),
    "a context variable": lambda: (lambda x: x * VARIABLE.get(), lambda: VARIABLE.set(2.0)),
    "a thread's own": lambda: (lambda x: x * LOCAL.scale, lambda: setattr(LOCAL, "scale", 2.0)),
} | {
    make.__name__: make
    for make in (
        in_a_class, in_a_methods_object, in_a_closure, in_a_default, in_reloaded_code,
        behind_a_property_of_a_new_object, in_a_module_imported_inside, in_a_layer_of_a_closure,
    )
}  # fmt: skip


@BOTH
@pytest.mark.parametrize("place", PLACES)
def test_a_change_gives_a_fresh_graph(device, place, is_guarded):
    for _ in range(2):  # The second time, its code has already been seen to run.
        globals().update(SCALE=1.0, OPTIONS={"scale": 1.0})
        LOCAL.scale = settings.scale = 1.0
        VARIABLE.set(1.0)
        (target, change), x = PLACES[place](), torch.ones(2, device=device)
        cache = cached(target, device, guarded=is_guarded)
        assert captured(cache, x).replays > 0
        change()
        assert_same_bits(cache(x), 2 * x)
        assert [captured(cache, x) for _ in range(2)][-1].replays > 0
        assert_same_bits(cache(x), 2 * x)


@BOTH
def test_a_patch_of_what_torchs_layers_call(device, is_guarded, monkeypatch):
    net, x = torch.nn.Sequential(torch.nn.GELU()), torch.ones(2, device=device)
    assert captured(cached(net, device, guarded=is_guarded), x).replays > 0
    monkeypatch.setattr(torch.nn.functional, "gelu", lambda x, **options: 2 * x)
    assert_same_bits(net(x), 2 * x)


@dataclasses.dataclass
class Batch:
    x: torch.Tensor

    def scaled(self):
        return self.x * SCALE


@pytest.mark.parametrize("wrap", [lambda batch: batch, ReadOnly], ids=["plain", "read only"])
def test_what_an_arguments_method_refers_to(device, wrap):
    x = torch.ones(2, device=device)
    cache = cached(lambda given: getattr(given, "value", given).scaled(), device, guarded=True)
    assert captured(cache, wrap(Batch(x))).replays > 0
    set_global()
    assert_same_bits(cache(wrap(Batch(x))), 2 * x)


@BOTH
def test_a_call_that_changes_what_it_reads_is_never_replayed(device, is_guarded):
    def counting(x):
        global SCALE
        SCALE += 1
        return x * SCALE

    cache, x = cached(counting, device, guarded=is_guarded), torch.ones(1, device=device)
    assert [cache(x).item() for _ in range(8)] == [*range(2, 10)]
    assert cache.stats()[0].reason == f"changes an attribute or a variable: {__name__}.SCALE"


@BOTH
@pytest.mark.parametrize("hidden", [itertools.count(), random.Random(0)], ids=["count", "random"])
def test_state_that_python_hides_is_declined_by_name(device, hidden, is_guarded):
    cache = cached(lambda x: x * bool(hidden), device, guarded=is_guarded)
    stats = captured(cache, torch.ones(2, device=device))
    assert (stats.state, stats.replays) == (State.DECLINED, 0)
    assert stats.reason.startswith("the variable hidden of ")


def test_a_global_that_no_code_of_the_call_names_costs_no_graph(device):
    cache, x = cached(lambda x: x * SCALE, device, guarded=True), torch.ones(2, device=device)
    replays = captured(cache, x).replays
    globals()["OPTIONS"] = {}
    assert captured(cache, x).replays == replays + 3
