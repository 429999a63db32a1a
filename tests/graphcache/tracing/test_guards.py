"""Guarded replay against eager, on equal shapes with other content."""

import math
import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from graphcache import State, opaque
from graphcache.backends.cuda import CudaBackend
from graphcache.host import HostBackend
from graphcache.runtime import capturer
from graphcache.runtime.guarded_graph import GuardedGraph
from tests.graphcache.support import (
    Notes,
    assert_same_bits,
    backend_for,
    cached,
    captured,
    guarded,
    network,
)
from tests.graphcache.tracing.test_unrecordable import native_kernel


def assign_through_mask(x):
    out = x.clone()
    out[x > 0] = -x[x > 0]
    return out


def fill_through_mask(x):
    out = x.clone()
    out[x[:, 0] > 0] = 7.0
    return out


def write_through_a_view(x):
    out = torch.zeros(5, 3, device=x.device)
    row = out[1]
    out[:4] = x
    row.mul_(2)
    return out if out[1, 0] > 0 else -out


def change_a_constant(x):
    total = torch.tensor([1.0, 2.0, 3.0], device=x.device)
    total += x[0]
    return total


def size_a_table_by_a_read(x):
    codes = x.nan_to_num(0, 9, 9).abs().long().flatten()
    return torch.arange(int(codes.max()) + 1, device=x.device)[codes]


def scatter_into_a_sized_table(x):
    codes = x.nan_to_num(0, 9, 9).abs().long().flatten()
    counts = torch.zeros(codes.max().item() + 1, dtype=torch.long, device=x.device)
    return counts.scatter_add_(0, codes, torch.ones_like(codes))


def keep_varying_columns(x):
    varies = (x != x[:1]).any(0).tolist()
    return x[:, [i for i, keep in enumerate(varies) if keep] or [0]], varies


STEPS = {
    "item": lambda x: x * x[0, 0].item(),
    "branch": lambda x: x.sin() if x.isnan().any() else x.cos(),
    "equal": lambda x: x + torch.equal(x[0], x[1]),
    "allclose": lambda x: x + torch.allclose(x[0], x[1], atol=1.5, equal_nan=True),
    "nonzero": lambda x: (x > 0).nonzero(),
    "count alone": lambda x: len((x > 0).nonzero()),
    "mask": lambda x: x[x > 0],
    "mask of columns": lambda x: x[:, x[0] > 0],
    "slice by a tensor": lambda x: x[: (x[:, 0] > 0).sum()],
    "tensor of tensors": lambda x: torch.tensor([x[0, 0], x[1, 1]], device=x.device),
    "through the host": lambda x: (x[0].cpu() * 2).to(x.device) + x.cpu()[0, 0].item(),
    "sign of zero": lambda x: x + math.copysign(1, x[0, 0].item()),
    **{
        function.__name__: function
        for function in (
            assign_through_mask, fill_through_mask, write_through_a_view, change_a_constant,
            size_a_table_by_a_read, scatter_into_a_sized_table, keep_varying_columns,
        )
    },
}  # fmt: skip
VALUES = st.sampled_from([0.0, -0.0, 1.0, 1.0, -1.0, 2.0, 5.0, math.nan, math.inf, -math.inf])
TABLES = st.lists(VALUES, min_size=12, max_size=12)
EDITS = st.lists(st.dictionaries(st.integers(0, 11), VALUES, max_size=4), min_size=1, max_size=4)


def check_against_eager(device, name, cells, edits):
    def table(edit):
        values = [edit.get(i, cell) for i, cell in enumerate(cells)]
        return torch.tensor(values, device=device).view(4, 3)

    cache = guarded(STEPS[name], device)
    stats = captured(cache, table({}))
    assert (stats.state, stats.replays) in ((State.KEPT, 1), (State.TRIAL, 1)), stats.reason
    for edit in edits:
        assert_same_bits(cache(table(edit)), STEPS[name](table(edit)))
    cache.clear()


@pytest.mark.parametrize("name", STEPS)
@settings(max_examples=20)
@given(cells=TABLES, edits=EDITS)
def test_a_replay_always_equals_eager(device, name, cells, edits):
    check_against_eager(device, name, cells, edits)


@pytest.mark.parametrize("name", sorted(STEPS.keys() - {"fill_through_mask", "change_a_constant"}))
def test_that_check_fails_when_guards_are_ignored(device, name, monkeypatch):
    monkeypatch.setattr(GuardedGraph, "_guards_hold", lambda self: True)
    edits = [{0: -1.0}, {0: math.nan, 3: -1.0}, {1: 5.0, 4: 2.0}]
    with pytest.raises(AssertionError):
        check_against_eager(device, name, [1.0] * 12, edits)


def test_other_content_on_the_same_path_is_replayed(device):
    cache = guarded(assign_through_mask, device)
    captured(cache, torch.tensor([1.0, -1.0, 2.0], device=device))
    assert cache(torch.tensor([-5.0, 3.0, 4.0], device=device)).tolist() == [-5, -3, -4]
    assert cache(torch.tensor([-5.0, -3.0, 4.0], device=device)).tolist() == [-5, -3, -4]
    (stats,) = cache.stats()
    assert (stats.replays, stats.guard_failures) == (2, 1)


def look_up(table, codes):
    return torch.nn.functional.embedding(codes, table)


@pytest.mark.parametrize(
    "step",
    [look_up, opaque(look_up), lambda t, c: torch.nn.functional.nll_loss(t.T.expand(3, -1), c)],
)
def test_a_wrong_guess_cannot_index_out_of_bounds(device, step, monkeypatch):
    def function(codes):
        return step(torch.ones(int(codes.max()) + 1, 1, device=device), codes)

    cache = guarded(function, device)
    captured(cache, torch.tensor([0, 1, 2], device=device))
    reached_the_flag, read = [], GuardedGraph._guards_hold
    monkeypatch.setattr(
        GuardedGraph, "_guards_hold", lambda g: reached_the_flag.append(1) or read(g)
    )
    wild = torch.tensor([0, 1, 10**6], device=device)
    assert_same_bits(cache(wild), function(wild))
    assert (reached_the_flag, cache.stats()[0].guard_failures) == ([1], 1)


def test_seeded_draws_follow_the_generator_and_leave_it_where_eager_would(device):
    def function(x, generator):
        signs = torch.empty_like(x).bernoulli_(0.5, generator=generator)
        return x[torch.randperm(len(x), generator=generator, device=device)] * signs.mul_(2).sub_(1)

    cache = guarded(function, device)
    for seed in (0, 0, 0, 1, 0, 1, 1):
        x = torch.randn(16, device=device)
        ours, theirs = (torch.Generator(device).manual_seed(seed) for _ in range(2))
        assert_same_bits(cache(x, ours), function(x, theirs))
        assert_same_bits(ours.get_state(), theirs.get_state())
    assert [stats.replays for stats in cache.stats()] == [2, 1]


def test_weights_are_read_on_every_replay(device):
    module, x = network(device), torch.randn(2, 8, 64, device=device).transpose(0, 1)

    def function(x):
        with torch.autocast(device, torch.bfloat16):
            return module(x) * (2 if module[0].bias.sum() > 100 else 1)

    cache = guarded(function, device, modules=[module])
    captured(cache, x)
    for change in (
        lambda: module[0].weight.mul_(2),
        lambda: module[0].bias.add_(9),
        module.half,
        module.float,
    ):
        change()
        if module[0].bias.dtype is torch.float32:
            assert_same_bits(cache(x), function(x))
    assert (cache.stats()[0].replays, cache.stats()[0].guard_failures) == (2, 1)


def test_an_argument_that_was_also_a_weight_when_recorded_stays_an_argument(device):
    module = network(device)
    cache = guarded(lambda x: module(x), device, modules=[module])
    captured(cache, module[0].weight)
    other = torch.nn.Parameter(torch.randn(64, 64, device=device))
    assert_same_bits(cache(other), module(other))
    assert cache.stats()[0].replays == 2


def test_a_dict_that_is_filled_in_the_recorded_call_alone_is_filled(device):
    cache = guarded(lambda x, seen: seen.setdefault("x", x) if x.sum() > 0 else x + 1, device)
    cache(-torch.ones(2, device=device), {})
    cache(torch.ones(2, device=device), seen := {})
    assert (list(seen), cache.stats()[0].state) == (["x"], State.DECLINED)


def test_guards_and_opaque_steps_make_one_graph():
    backend = HostBackend()
    step = opaque(lambda x: native_kernel(x, torch.empty_like))
    cache = guarded(lambda x: step(x[x > 0]) * x.max().item(), "cpu", backend=backend)
    assert captured(cache, torch.tensor([1.0, -1.0])).replays == 1
    assert backend.graphs_captured == 1


def test_a_nested_cache_keeps_one_graph_for_all_outer_layouts_and_failed_guesses(device):
    module, reference = network(device), network(device)
    piece = cached(module, device)

    def function(x, module):
        return module(x[:8] * x.max().item()).sum(0)

    outer = guarded(lambda x: function(x, module), device, modules=[module])
    for rows, top in [(9, 5), (10, 5)] * 3 + [(9, 6)]:
        x = torch.rand(rows, 64, device=device)
        x[0, 0] = top
        assert_same_bits(outer(x), function(x, reference))
    assert [(stats.replays, stats.guard_failures) for stats in outer.stats()] == [(1, 0), (1, 1)]
    assert [stats.replays for stats in piece.stats()] == [7]


def test_a_recording_that_outgrows_its_share_lets_go_of_its_results(device):
    alive = Notes()

    def function(x):
        results = []
        for _ in range(8):
            x = x + 1
            results.append(weakref.ref(x))
        alive.append(sum(each() is not None for each in results))
        return x

    x = torch.zeros(2**18, device=device)
    total = (backend_for(device) or CudaBackend()).device_bytes(x.device)
    cache = guarded(function, device, max_recording_share=2.5 * x.nbytes / total)
    captured(cache, x)
    assert (alive, cache.refusals) == ([1] * 3, set())
    assert cache.stats()[0].reason == "its intermediate results exceed the memory bound"


def test_a_long_recording_frees_what_the_call_has_dropped(device, monkeypatch):
    monkeypatch.setattr(capturer, "_SWEEP_SHARE", 0)
    alive = Notes()

    def function(x):
        results, total = [], torch.zeros(len(x), device=x.device)
        tail = (x * 2)[1:]  # Its base's object goes, and its memory stays.
        for _ in range(8):
            x = x + torch.empty_like(x).shape[0]  # A later result takes its unwritten memory.
            results.append(weakref.ref(x))
        alive.append(sum(each() is not None for each in results))
        return total.add_(x)[1:] + tail

    cache = guarded(function, device)
    captured(cache, torch.zeros(64, device=device))
    assert max(alive) <= 2
    fresh = torch.arange(64.0, device=device)
    assert_same_bits(cache(fresh), function(fresh))
    assert (cache.refusals, cache.stats()[0].guard_failures) == (set(), 0)
    assert cache.replays
