"""Code that differs from a formula at some sizes, or on some data, is never taken for it."""

import cProfile
import math

import numpy as np
import pytest
import torch

from harness.acceleration.fusion.recognition import Recogniser, is_alias
from harness.acceleration.omissions import NotCovered

OFFSET = 1


class Layer(torch.nn.Linear):
    def __init__(self, edit):
        super().__init__(4, 4)
        self.edit = edit

    def work(self, x):
        return self(self.edit(x)) + OFFSET


def recogniser(edit):
    layer = Layer(edit)

    def formula(trace, arguments):
        return torch.nn.functional.linear(arguments["x"], layer.weight, layer.bias) + 1

    return Recogniser(layer, "work", formula, {"x": 1})


def is_recognised(recogniser, rows):
    try:
        with torch.no_grad():
            recogniser.require({"x": torch.empty(1, 1, 4).expand(3, rows, 4)}, None)
    except NotCovered:
        return False
    return True


SAME = {
    "nothing": lambda x: x,
    "other views": lambda x: x.transpose(0, 1).unsqueeze(0)[0].transpose(0, 1)[..., :4],
    "a check of the size": lambda x: x if x.size(1) > 0 and x.numel() % 4 == 0 else None,
    "a step that is not used": lambda x: (x.sin(), x)[1],
}
ABOVE_5000 = {
    "a comparison": lambda x: x * 2 if x.size(1) > 5000 else x,
    "a float on the left": lambda x: x * 2 if 5e3 < x.shape[1] else x,  # noqa: SIM300
    "a product": lambda x: x * 2 if x.numel() > 60_000 else x,
    "a remainder": lambda x: x * 2 if x.size(1) // 5001 else x,
    "a minimum": lambda x: x if min(x.size(1), 5000) == x.size(1) else -x,
    "a loop": lambda x: [x, *(-x for _ in range(x.size(1) // 5001))][-1],
}
NEVER = {
    "a slice that is whole on a small table": lambda x: x[:, :5000],
    "chunks": lambda x: x.split(5000, dim=1)[0],
    "a logarithm of the size": lambda x: x * 2 if math.log10(x.size(1) / 1) > 99 else -x,
    "a value": lambda x: x * 2 if x.abs().max() > 100 else x,
    "a list of values": lambda x: x * 2 if x[0, 0].tolist()[0] > 100 else x,
    "the strides": lambda x: x * 2 if x.stride(0) == 0 else x,
    "a copy that may round otherwise": lambda x: x.contiguous(),
    "a round trip": lambda x: x.half().float(),
    "a write to its input": lambda x: x.add_(0),
    "a draw": lambda x: (torch.rand(1), x)[1],
    "native code": lambda x: (np.empty(1), x)[1],
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_computation_is_recognised_at_every_size(name):
    same = recogniser(SAME[name])
    assert all(is_recognised(same, rows) for rows in (1, 2, 3, 40, 10**6, *range(50, 70)))


@pytest.mark.parametrize("order", [(40, 5000, 5001, 10**6), (10**6, 5001, 40, 5000)])
@pytest.mark.parametrize("name", ABOVE_5000)
def test_a_change_above_some_size_is_seen_just_there(name, order):
    changed = recogniser(ABOVE_5000[name])
    assert [is_recognised(changed, rows) for rows in order] == [rows <= 5000 for rows in order]


@pytest.mark.parametrize("name", NEVER)
def test_what_a_trace_cannot_vouch_for_is_refused(name):
    assert not is_recognised(recogniser(NEVER[name]), 40)


def test_a_global_that_changes_later_is_seen(monkeypatch):
    same = recogniser(lambda x: x)
    assert is_recognised(same, 40)
    monkeypatch.setitem(globals(), "OFFSET", 2)
    assert not is_recognised(same, 40)


def test_it_works_under_a_profiler():
    with cProfile.Profile():
        assert is_recognised(recogniser(lambda x: x), 40)


def test_a_chunk_of_one_example_is_the_same_memory_whatever_its_stride_there():
    tokens = torch.zeros(2, 3, 4)
    assert is_alias(tokens[:1], tokens[0].expand(1, -1, -1).as_strided((1, 3, 4), (0, 4, 1)))
    assert not is_alias(tokens, tokens[0].expand(2, -1, -1))
