"""The quick check of a module's state misses no change, and takes no harmless write for one."""

import collections

import pytest
import torch

from graphcache.runtime.weights import Weights
from tests.graphcache.runtime.test_held_state import Callable


def watched(device):
    net = torch.nn.Linear(4, 4, device=device)
    net.empty, net.table, net.held = {}, {"a": 1, "b": 2}, Callable(1)
    net.ordered = collections.OrderedDict(a=1, b=1)
    return net, Weights([net], net, torch.device(device).type)


def refill(table, **items):
    table.clear()
    table.update(items)


CHANGES = {
    "filled": lambda net: net.empty.update({"a": 1}),
    "refilled": lambda net: refill(net.table, a=1, b=3),
    "renamed": lambda net: net.table.update(c=net.table.pop("b")),
    "equal but of another type": lambda net: net.table.update(a=True),
    "reordered": lambda net: net.ordered.move_to_end("a"),
    "deleted": lambda net: delattr(net.held, "inner"),
    "new attributes": lambda net: setattr(net.held, "__dict__", {"inner": 2}),
    "transposed": lambda net: setattr(net.weight, "data", net.weight.data.T),
    "cut": lambda net: setattr(net.weight, "data", net.weight.data[:2]),
    "copied": lambda net: setattr(net.weight, "data", net.weight.data.clone()),
    "frozen": lambda net: net.weight.requires_grad_(False),
    "read as another type": lambda net: setattr(net.bias, "data", net.bias.data.view(torch.half)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen_once(device, change):
    net, weights = watched(device)
    with torch.inference_mode():
        assert not weights.refresh()
    CHANGES[change](net)
    with torch.inference_mode():
        assert [weights.refresh(), weights.refresh()] == [True, False]


def test_a_write_is_seen_after_python_has_specialised_it(device):
    net, weights = watched(device)
    for value in range(2, 200):
        net.held.inner = value
        assert weights.refresh()


def test_neither_a_write_that_is_undone_nor_a_mode_is_a_change(device):
    net, weights = watched(device)
    for mode in (torch.inference_mode(), torch.autocast(net.weight.device.type), torch.no_grad()):
        net.eval().train()
        refill(net.table, a=1, b=2)
        with mode:
            assert not weights.refresh()
