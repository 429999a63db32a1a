"""Whatever a module can reach may change between calls, and no replay answers with the old."""

import array
import collections
import copy
import dataclasses
import functools
import logging
import random
import threading
import types
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from graphcache import State, unwatched
from graphcache.runtime.reach import MAX_BYTES, MAX_VALUES
from tests.graphcache.support import assert_same_bits, cached, captured

BOTH = pytest.mark.parametrize("is_guarded", [False, True])


@dataclasses.dataclass(slots=True)
class Slotted:
    inner: object


class Callable:
    def __init__(self, inner):
        self.inner = inner

    def __call__(self):
        return self.inner


class Tagged(dict):
    pass


class Child(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner


def with_attribute(holder, inner):
    holder.inner = inner
    return holder


def of_objects(inner):
    made = np.empty(1, object)
    made[0] = inner
    return made


def by_attribute(make, reach=lambda held: held):
    return make, lambda h: reach(h).inner, lambda h, x: setattr(reach(h), "inner", x)


def by_item(make, key=0, reach=lambda held: held):
    return make, lambda h: reach(h)[key], lambda h, x: reach(h).__setitem__(key, x)


# How to make each holder around a value, read that value, and replace it.
HOLDERS = [
    by_attribute(Slotted),
    by_attribute(Callable),
    by_attribute(Child),
    by_attribute(lambda x: types.SimpleNamespace(inner=x)),
    by_attribute(lambda x: with_attribute(Tagged(), x)),
    by_attribute(lambda x: with_attribute(lambda: None, x)),
    by_attribute(lambda x: with_attribute(torch.zeros(()), x)),
    by_attribute(lambda x: Callable(x).__call__, lambda method: method.__self__),
    by_attribute(lambda x: [weakref.ref(kept := Callable(x)), kept], lambda pair: pair[0]()),
    by_item(lambda x: [x]),
    by_item(lambda x: {0: x}),
    by_item(lambda x: collections.deque([x])),
    by_item(lambda x: collections.UserDict({0: x})),
    by_item(lambda x: ([x],), reach=lambda held: held[0]),
    by_item(lambda x: functools.partial(print, x=x), "x", lambda held: held.keywords),
    by_item(of_objects),
]
# The same for a number.
NUMBERS = [
    by_item(lambda n: np.array([n])),
    by_item(lambda n: np.array([[n, 0]]).T[::2], (0, 0)),
    by_item(lambda n: bytearray([n])),
    by_item(lambda n: array.array("i", [n])),
    by_item(lambda n: [n]),
    by_attribute(lambda n: type("Settings", (), {"inner": n})),
    by_attribute(lambda n: type("Settings", (), {"inner": n})(), type),
    (lambda n: {n}, max, lambda h, n: (h.clear(), h.add(n))),
    (lambda n: {n: None}, max, lambda h, n: (h.clear(), h.setdefault(n))),
    (lambda n: [[0] * n, [0] * (9 - n)], lambda h: len(h[0]), lambda h, n: move(h, n)),
]


def move(lists, count):
    lists[0][:], lists[1][:] = [0] * count, [0] * (9 - count)


class Net(torch.nn.Module):
    def __init__(self, held, read):
        super().__init__()
        self.linear, self.held, self.read = torch.nn.Linear(4, 4), held, read

    def forward(self, x):
        return self.linear(x) * float(self.read(self.held))


@BOTH
@settings(max_examples=80)
@given(st.lists(st.sampled_from(HOLDERS), max_size=5), st.sampled_from(NUMBERS), st.data())
def test_a_change_at_any_depth_shows_in_the_next_call(device, is_guarded, holders, number, data):
    chain = [*holders, number]

    def make(depth, value):
        return functools.reduce(lambda inner, link: link[0](inner), reversed(chain[depth:]), value)

    def read(held, depth=None):
        return functools.reduce(lambda outer, link: link[1](outer), chain[:depth], held)

    net, x = Net(make(0, 1), read).to(device), torch.randn(2, 4, device=device)
    cache = cached(net, device, guarded=is_guarded)
    for value in (2, 3, 4):
        assert captured(cache, x).replays > 0
        depth = data.draw(st.integers(0, len(chain) - 1))
        chain[depth][2](read(net.held, depth), make(depth + 1, value))
        assert_same_bits(net(x), net.linear(x) * float(value))
        assert cache.stats()[-2].state is State.DROPPED


@BOTH
def test_a_tensor_on_the_host_is_watched_by_its_values(device, is_guarded):
    net = Net(torch.ones(3), lambda held: held[1]).to(device)
    cache, x = cached(net, device, guarded=is_guarded), torch.randn(2, 4, device=device)
    captured(cache, x)
    net.held[1] = 5
    assert_same_bits(net(x), net.linear(x) * 5.0)


def test_a_method_that_is_patched_on_its_class_is_seen(device, monkeypatch):
    net, x = Net(Callable(2), lambda held: held()).to(device), torch.randn(2, 4, device=device)
    cache = cached(net, device, guarded=True)
    copy.deepcopy(net.held), captured(cache, x), copy.deepcopy(Slotted(0))
    assert cache.stats()[-1].replays > 0
    monkeypatch.setattr(Callable, "__call__", lambda self: 7)
    assert_same_bits(net(x), net.linear(x) * 7.0)


@BOTH
@pytest.mark.parametrize(
    ("held", "what"),
    [
        (list(range(2 * MAX_VALUES)), "over 16,384 values"),
        (np.zeros(MAX_BYTES + 1, np.uint8), "over 1 MiB of arrays"),
        (iter([1]), "a list_iterator, whose state is hidden"),
        (random.Random(0), "a Random, whose state is hidden"),
    ],
    ids=["long", "large", "iterator", "generator"],
)
def test_what_cannot_be_watched_is_declined_until_it_is_gone(device, held, what, is_guarded):
    net, x = Net(Slotted(held), lambda held: 2).to(device), torch.randn(2, 4, device=device)
    cache = cached(net, device, guarded=is_guarded)
    stats = captured(cache, x)
    assert (stats.state, stats.replays) == (State.DECLINED, 0)
    assert stats.reason.startswith(f"Net.held holds {what}")
    net.held.inner = None
    assert [captured(cache, x) for _ in range(6)][-1].replays > 0


def test_handles_constants_and_what_is_marked_do_not_stand_in_the_way(device):
    @unwatched
    class Log:
        lines = iter(range(99))

    usual = logging.getLogger("x"), threading.Lock(), Path("x"), np.float32(1), torch.Generator()
    net = Net([Log(), *usual, torch.half, torch.nn.functional.gelu], lambda held: 2)
    net.held[0].count, cache = random.Random(0), cached(net.to(device), device, guarded=True)
    assert captured(cache, torch.randn(2, 4, device=device)).replays > 0


def test_a_lazy_module_replays_once_it_has_its_weights(device):
    module, x = torch.nn.LazyLinear(3, device=device), torch.randn(2, 4, device=device)
    cache = cached(lambda x: module(x), device, modules=[module])
    assert [captured(cache, x) for _ in range(7)][-1].replays > 0
    assert_same_bits(cache(x), module(x))
