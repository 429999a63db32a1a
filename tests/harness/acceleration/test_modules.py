"""`accelerate` on any torch module, and on requests of any size."""

import copy
import gc
import inspect
import pickle
import types
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from graphcache import GraphCacheWarning
from graphcache.host import HostBackend
from harness import accelerate
from harness.acceleration import conditions
from tests.graphcache.support import Always, assert_same_bits, backend_for, network
from tests.harness.acceleration.test_accelerate import assert_same_table, pair, seeded, tables


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(64, 64)

    def forward(self, x, norm=None):
        heads = self.project(norm(x) if norm else x).view(1, -1, 2, 32).transpose(1, 2)
        return x + F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).flatten(2)[0]


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls, self.norm = 0, nn.LayerNorm(64)
        self.blocks = nn.ModuleList(Block() for _ in range(3))

    def forward(self, x, scale: float = 1.0):
        self.calls += 1
        for block in self.blocks:
            x = block(x, norm=self.norm)
        return x * scale * self.calls


class Branching(Block):
    def forward(self, x):
        return super().forward(x if x.max() < 50 else x / 50)


def accelerated(model, device, **options):
    return accelerate(model, policy=Always(), backend=backend_for(device), **options)


def assert_same_calls(model, plain, device, calls=8, scale=1):
    with torch.no_grad(), torch.autocast(device, torch.float16, enabled=device == "cuda"):
        for _ in range(calls):
            x = scale * torch.randn(9, 64, device=device)
            assert_same_bits(model(x), plain(x))


def test_where_the_whole_cannot_replay_the_largest_parts_do_and_the_table_says_why(device):
    model = Counting().to(device).eval()
    plain = copy.deepcopy(model)
    handle = accelerated(types.SimpleNamespace(parts={"net": [model]}), device, warn=False)
    assert_same_calls(model, plain, device, 10)
    _, whole, blocks, *_ = str(handle).splitlines()
    assert "the parts below" in whole and whole.endswith("Counting.calls")
    assert blocks.startswith("Counting.blocks.* x3") and "1 graph" in blocks
    assert ("attention" in blocks) == (device == "cuda")
    for each in (model, plain):
        each.norm.eps = 0.5  # Of a module that the blocks get as an argument.
    assert_same_calls(model, plain, device)


def test_a_module_that_reads_its_data_is_guarded_around_our_attention(device, monkeypatch):
    if device == "cpu":  # The kernel steps aside there, but its call is recorded all the same.
        monkeypatch.setattr(conditions, "arithmetic", lambda device: ())
    model = Branching().to(device).eval()
    plain, handle = copy.deepcopy(model), accelerated(model, device)
    assert_same_calls(model, plain, device)
    assert_same_calls(model, plain, device, 1, scale=100)
    (layout,) = handle.stats()["Branching"]
    assert (layout.guarded, layout.replays, layout.guard_failures) == (True, 5, 1)
    assert ("fused kernels" in handle.stats()) == (device == "cuda")


def test_copies_are_plain_training_works_and_remove_leaves_nothing(device):
    model = Counting().to(device)
    names, signature = (
        [set(vars(each)) for each in model.modules()],
        inspect.signature(model.forward),
    )
    handle = accelerated(model, device)
    assert inspect.signature(model.forward) == signature
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert [set(vars(each)) for each in other.modules()] == names
    model(torch.ones(2, 64, device=device)).sum().backward()
    assert model.norm.weight.grad is not None
    handle.remove()
    assert [set(vars(each)) for each in model.modules()] == names


def test_a_method_that_is_replaced_on_the_class_shows(device, monkeypatch):
    model = Block().to(device)
    plain, handle = copy.deepcopy(model), accelerated(model, device, warn=False)
    assert_same_calls(model, plain, device)
    assert handle.caches["Block"].replays
    monkeypatch.setattr(Block, "forward", lambda self, x: self.project(x))
    assert_same_calls(model, plain, device)


def test_an_announced_group_is_recorded_at_once_and_its_last_calls_risk_nothing():
    model, backend = Branching().eval(), HostBackend()
    handle, x = accelerate(model, backend=backend, fused=False), torch.randn(9, 64)
    with torch.no_grad():
        model(x)  # It shows that the module reads its data.
        handle.expect(30, "many")
        model(x)
        assert backend.graphs_captured == 1
        for predictions_left in (2, 1):
            handle.expect(predictions_left, "few")
            for rows in (3, 4):
                model(x[:rows])
    assert [each.hinted_calls for each in handle.stats()["Branching"]] == [1, 2, 2]


def test_a_group_that_is_announced_once_and_never_repeats_soon_stops_being_recorded():
    model, backend = Branching().eval(), HostBackend()
    handle, x = accelerate(model, backend=backend, fused=False, warn=False), torch.randn(40, 64)
    with torch.no_grad():
        model(x)
        handle.expect(1000, "all sizes")
        captured = []
        for rows in range(1, 31):
            model(x[:rows])
            captured.append(backend.graphs_captured)
    assert 0 < captured[9] == captured[-1]


class Trainer:
    def fit(self):
        self.network_ = network("cpu")


def test_the_modules_of_earlier_fits_are_let_go():
    handle, seen = accelerated(trainer := Trainer(), "cpu"), []
    for _ in range(3):
        trainer.fit()
        assert_same_calls(trainer.network_, network("cpu"), "cpu", 4)
        seen.append(weakref.ref(trainer.network_))
    gc.collect()
    assert [each() is None for each in seen] == [True, True, False]
    assert [cache.replays for cache in handle.caches.values()] == [2]


def test_a_part_that_cannot_replay_and_has_none_below_is_warned_of(device):
    model = nn.Sequential(nn.Linear(64, 64), nn.Dropout()).to(device)
    handle = accelerated(model, device)
    with pytest.warns(GraphCacheWarning, match="an unseeded random draw"), torch.no_grad():
        drawn = {model(torch.ones(4, 64, device=device)).sum().item() for _ in range(6)}
    assert len(drawn) == 6 and "the replay of Sequential" in handle.left_out


def test_after_a_warm_up_every_size_replays_from_its_first_request(device):
    model, plain = network(device), network(device)
    handle = accelerated(model, device)
    handle.warm_up(torch.randn(3, 64, device=device), rows=range(1, 7))
    before = handle.caches["Sequential"].replays
    with torch.no_grad():
        for rows in range(1, 7):
            x = torch.randn(rows, 64, device=device)
            assert_same_bits(model(x), plain(x))
    assert handle.caches["Sequential"].replays == before + 6
    for rows in ([], [0], range(1, 500)):
        with pytest.raises(ValueError, match="row counts"):
            handle.warm_up(x, rows)


@pytest.mark.usefixtures("thin_networks")
def test_a_tabular_models_sizes_share_its_key_value_cache(device):
    model, plain, handle = pair("KumoTabular", "classification", device)
    context, held = tables(0, "classification", device, 200), []
    with torch.autocast(device, torch.float16, enabled=device == "cuda"):
        for each in (model, plain):
            each.fit(*context, **seeded(device))
        for sizes in ([6], [4, 5]):
            handle.warm_up(tables(1, "classification", device, 8)[0], rows=sizes)
            held.append(sum(cache.held_bytes for cache in handle.caches.values()))
        before = handle.caches["cached predict"].replays
        for rows in (4, 6, 5):
            query = tables(rows, "classification", device, rows)[0]
            assert_same_table(model.predict(query), plain.predict(query))
    assert handle.caches["cached predict"].replays == before + 3, handle
    assert held[0] <= held[1] < 1.5 * held[0]
    assert "3 graphs" in str(handle)
    # Its copy of the key/value cache must not be a new layout to the network.
    assert len(handle.stats()["network (classification)"]) == 3
