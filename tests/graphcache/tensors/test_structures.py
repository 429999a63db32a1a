"""What real models pass and return."""

import dataclasses
from collections import OrderedDict, UserDict, defaultdict

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils import _pytree

from graphcache import ReadOnly, State
from tests.graphcache.support import assert_same_bits, cached, captured, guarded

BOTH = pytest.mark.parametrize("is_guarded", [False, True])


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: torch.Tensor
    name: str = "frozen"


@dataclasses.dataclass
class Output(OrderedDict):
    """Both a dataclass and a mapping, as Hugging Face's outputs are."""

    x: torch.Tensor = None

    def __post_init__(self):
        self["x"] = self.x


class Registered:
    def __init__(self, x):
        self.x = x


class Tagged(torch.Tensor):
    pass


_pytree.register_pytree_node(
    Registered, lambda r: ([r.x], None), lambda parts, _: Registered(*parts)
)
KINDS = {
    "ordered dict": (lambda x: OrderedDict(x=x), lambda box: box["x"]),
    "default dict": (lambda x: defaultdict(list, x=x), lambda box: box["x"]),
    "user dict": (lambda x: UserDict(x=x), lambda box: box["x"]),
    "dataclass": (Frozen, lambda box: box.x),
    "model output": (Output, lambda box: box["x"] + box.x),
    "registered": (Registered, lambda box: box.x),
    "subclass": (lambda x: x.as_subclass(Tagged), lambda box: (box * 2).as_subclass(torch.Tensor)),
    "wrapper subclass": (lambda x: TwoTensor(x, x + 1), lambda box: (box * 2).b),
}


@BOTH
@pytest.mark.parametrize(("put", "take"), KINDS.values(), ids=KINDS)
def test_arguments_and_results_are_rebuilt_as_their_own_type(device, put, take, is_guarded):
    def function(box):
        return put(take(box).sin()), type(box).__name__

    cache = cached(function, device, guarded=is_guarded)
    for _ in range(4):
        box = put(torch.randn(3, device=device))
        (found, name), (expected, _) = cache(box), function(box)
        assert (type(found), name) == (type(box), type(box).__name__)
        assert_same_bits(take(found), take(expected))
    assert cache.stats()[0].replays >= 2, cache.stats()


@BOTH
def test_a_growing_cache_passes_through_and_a_fixed_one_is_an_input(device, is_guarded):
    def attend(x, cache, grow):
        if grow:
            cache["keys"] = torch.cat([cache["keys"], x])
        return x @ cache["keys"].T

    cache, x = cached(attend, device, guarded=is_guarded), torch.ones(1, 2, device=device)
    for grow in (True, False):
        for value in range(4):
            state = UserDict(keys=x * value)
            assert cache(x, cache=state, grow=grow)[0, 0] == 2 * value
            assert len(state["keys"]) == 1 + grow
    growing, fixed = cache.stats()
    assert (growing.state, fixed.replays >= 2) == (State.DECLINED, True)


class Scaler(torch.nn.Module):
    def __init__(self, rows):
        super().__init__()
        self.register_buffer("mean", rows.mean(0))
        self.register_buffer("is_fitted", torch.tensor(True))
        self.kept = {i for i, varies in enumerate((rows.std(0) > 0).tolist()) if varies}
        self.itself = [self]

    def forward(self, x):
        return (x - self.itself[0].mean)[:, sorted(self.kept)] * self.is_fitted


def test_one_graph_serves_every_fit_of_a_layout(device):
    fit = guarded(lambda rows: ReadOnly(Scaler(rows)), device)
    predict = guarded(lambda state, x: state.value(x), device)
    for call in range(6):
        rows, x = torch.randn(2, 8, 3, device=device)
        if call == 4:
            rows[:, 1] = 0
        state = fit(rows)
        assert_same_bits(predict(state, x), Scaler(rows)(x))
    assert_same_bits(state.value(x), Scaler(rows)(x))
    assert [(stats.replays, stats.guard_failures) for stats in fit.stats()] == [(3, 1)]
    assert [stats.replays for stats in predict.stats()] == [0, 3]


@BOTH
def test_a_read_only_states_values_are_read_on_every_call(device, is_guarded):
    state = ReadOnly(Registered(torch.ones(2, device=device)))
    cache = cached(lambda state: state.value.x * 2, device, guarded=is_guarded)
    captured(cache, state)
    state.value.x.fill_(4)
    assert (cache(state).tolist(), cache.stats()[0].replays >= 2) == ([8, 8], True)


def test_a_read_only_state_that_the_call_changes_is_declined(device):
    def function(state):
        state.value.x = state.value.x + 1
        return state.value.x

    cache, state = guarded(function, device), ReadOnly(Registered(torch.zeros(1, device=device)))
    assert [cache(state).item() for _ in range(5)] == [1, 2, 3, 4, 5]


def test_a_replayed_state_keeps_its_key_once_it_is_read(device):
    kinds = frozenset([7, 15])  # They collide, so each copy iterates in the other order.
    fit = guarded(lambda x: ReadOnly({"scale": 2 * x, "none": (x + 1)[3:3], "of": kinds}), device)
    predict = guarded(lambda state, x: state.value["scale"] * x, device)
    captured(fit, torch.full((8,), 9, device=device))
    for value in range(5):
        state = fit(x := torch.full((8,), value, device=device))
        assert_same_bits(state.value["scale"], 2 * x)
        assert_same_bits(predict(state, x), 2 * x * x)
    assert predict.stats()[-1].replays == 3
