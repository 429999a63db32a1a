"""Graphs that overwrite each other's intermediate results and inputs."""

import copy
import gc

import pytest
import torch

from graphcache import SharedMemory, State
from tests.graphcache.support import assert_same_bits, cached, guarded, network


def attend(context, query):
    weights = (query @ context.T).softmax(-1) * torch.ones(len(context), device=query.device)
    return weights @ context


def attend_and_branch(context, query):
    scale = torch.tensor([2.0], device=query.device)  # A constant, which must outlast any replay.
    return attend(context, query) * (scale if (query < 100).all() else 3)


@pytest.mark.parametrize(("wrap", "function"), [(cached, attend), (guarded, attend_and_branch)])
def test_sizes_in_any_order_keep_their_bits_and_hold_the_context_once(device, wrap, function):
    caches = wrap(function, device, memory=SharedMemory()), wrap(function, device)
    generator, kept = torch.Generator().manual_seed(0), []
    for rows in torch.randint(1, 13, (120,), generator=generator).tolist():
        given = [torch.randn(n, 256, generator=generator).to(device) for n in (4096, rows)]
        kept.append((caches[0](*given), function(*given)))
        caches[1](*given)
    for found, expected in kept:
        assert_same_bits(found, expected)
    assert [each.state for each in caches[0].stats()] == [State.KEPT] * 12
    assert 4096 * 256 * 4 <= caches[0].held_bytes < caches[1].held_bytes / 4
    caches[0].clear()
    assert caches[0].held_bytes == 0


def test_two_caches_share_one_memory_and_a_nested_one_runs_eagerly(device):
    memory, plain = SharedMemory(), [network(device), network(device, 32)]
    models = copy.deepcopy(plain)
    caches = [cached(each, device, memory=memory) for each in models]
    for _ in range(5):
        given = [torch.randn(3, width, device=device) for width in (64, 32)]
        found = [model(x) for model, x in zip(models, given, strict=True)]
        assert_same_bits(found, [model(x) for model, x in zip(plain, given, strict=True)])
    assert all(cache.replays >= 3 for cache in caches)
    outer = cached(lambda x: models[0](x) + 1, device, memory=memory, modules=models[:1])
    assert_same_bits([outer(given[0]) for _ in range(4)], [plain[0](given[0]) + 1] * 4)
    assert "the cache is serving another call" in caches[0].bypassed


def test_a_graph_that_does_not_fit_frees_the_memory_and_the_others_come_back(device):
    gc.collect()  # The bound is on all caches of the process.
    total = 2**36 if device == "cpu" else torch.cuda.get_device_properties(0).total_memory
    cache = cached(torch.exp, device, memory=SharedMemory(), max_memory_share=2**25 / total)
    small, large = torch.ones(8, device=device), torch.ones(2**24, device=device)
    for given in [small] * 4 + [large] * 4 + [small] * 3:
        assert torch.equal(cache(given), given.exp())
    assert [each.state for each in cache.stats()] == [State.DROPPED, State.KEPT]
    assert 0 < cache.held_bytes <= 2**25


SIZED = {
    "one_hot": lambda x: torch.nn.functional.one_hot(x, 5),
    "repeats": lambda x: x.repeat_interleave(x, output_size=6),
}


@pytest.mark.parametrize("function", SIZED.values(), ids=SIZED)
def test_an_operator_whose_arguments_settle_its_shape_replays(device, function):
    def checked(x):
        return function(x) if x.sum() == 6 else x  # Other data would make the operator assert.

    cache = guarded(checked, device)
    for values in ([1, 2, 3], [3, 2, 1], [0, 4, 2], [9, 9, 9], [2, 2, 2]):
        given = torch.tensor(values, device=device)
        assert_same_bits(cache(given), checked(given))
    assert [(each.replays, each.guard_failures) for each in cache.stats()] == [(2, 1)]


def test_one_hot_without_its_classes_is_declined(device):
    cache = guarded(torch.nn.functional.one_hot, device)
    for top in (2, 3, 4):
        assert cache(torch.tensor([0, top], device=device)).shape == (2, top + 1)
    assert "depends on the data" in cache.stats()[0].reason
