"""What only real CUDA graphs can get wrong."""

import gc
import os
import subprocess
import sys
import threading
import warnings

import pytest
import torch

from graphcache import GraphCache, Payback, State, Trial
from graphcache.policy import Decision
from tests.graphcache.support import (
    Always,
    Notes,
    assert_same_bits,
    cached,
    captured,
    guarded,
    network,
)

pytestmark = pytest.mark.gpu
GIB = 2**30


class DropAll(Always):
    def judge(self, layout, device_bytes):
        return Decision(State.DROPPED, "test")


def reserved():
    gc.collect()
    torch.cuda.synchronize()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved()


def hungry(x):
    return (x @ x).sum() + torch.ones(GIB // 4, device=x.device).sum()


def test_a_graph_survives_the_drop_of_another_from_the_same_stream():
    # A long inner dimension makes cuBLAS split the sum, for which it uses its workspace.
    a, b = (torch.randn(16, 2**16, device="cuda", dtype=torch.half) / 8 for _ in range(2))
    first, second = (cached(lambda a, b: a @ b.T, "cuda") for _ in range(2))
    captured(first, a, b), captured(second, a, b)
    first.clear()
    torch.cuda.empty_cache()
    bystanders = [torch.zeros(2**23, device="cuda") for _ in range(8)]
    assert_same_bits(second(a, b), a @ b.T)
    assert second.stats()[0].replays == 3
    assert not any(tensor.any() for tensor in bystanders)


@pytest.mark.parametrize("is_guarded", [False, True])
@pytest.mark.parametrize("how", ["drop", "clear", "delete"])
def test_the_memory_really_returns(how, is_guarded):
    x = torch.ones(64, 64, device="cuda")
    before = reserved()
    policy = DropAll() if how == "drop" else Always()
    cache = cached(hungry, "cuda", policy=policy, guarded=is_guarded)
    cache(x), cache(x)
    assert GIB <= cache.held_bytes <= reserved() - before + 2**21
    cache(x), torch.cuda.synchronize(), cache(x)
    if how == "clear":
        cache.clear()
    elif how == "delete":
        del cache
    assert reserved() <= before + 2**21


class Early(Trial):
    """Captures on the third call whatever the card's timings are, and then judges as usual."""

    def consider(self, layout, ledger, outlook):
        return Decision(State.TRIAL if layout.calls > 1 else State.WATCHING, "test")


def test_it_adds_no_synchronisation(monkeypatch):
    """The device seems never to finish, and any wait for it is an error."""
    module, x = network("cuda"), torch.randn(8, 64, device="cuda")
    cache = GraphCache(module, policy=Early())
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda.Event, "query", lambda event: False)
        for owner in (torch.cuda, torch.cuda.Event, torch.cuda.Stream):
            patch.setattr(owner, "synchronize", lambda *_: pytest.fail("it waited"))
        patch.setattr(torch.cuda.Event, "elapsed_time", lambda *_: pytest.fail("it waited"))
        torch.cuda.set_sync_debug_mode("error")
        try:
            for _ in range(7):
                module(x)
            module(x[:4])
            stats = cache.stats()[0]
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert (stats.state, stats.replays, stats.replay_ms) == (State.TRIAL, 5, [])
    torch.cuda.synchronize()
    assert len(cache.stats()[0].replay_ms) == 4


def test_a_guarded_replay_reads_the_device_once():
    cache = guarded(lambda x: x[x > 0] * x.max().item() + x.tolist()[0], "cuda")
    x = torch.tensor([1.0, -2.0, 3.0], device="cuda")
    captured(cache, x)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            cache(x)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(warning.message) for warning in seen) == 1


def too_large_when_captured(x):
    if torch.cuda.is_current_stream_capturing():
        torch.empty(2**42, device=x.device)
    return x @ x


@pytest.mark.parametrize("function", [lambda x: (x @ x) * x.sum().item(), too_large_when_captured])
def test_a_failed_capture_is_answered_eagerly_and_leaves_all_usable(function):
    x, stream = torch.ones(64, 64, device="cuda"), torch.cuda.current_stream()
    before = reserved()
    torch.manual_seed(0)
    expected_draw = torch.rand(4, device="cuda")
    torch.manual_seed(0)
    cache = cached(function, "cuda")
    for _ in range(4):
        assert_same_bits(cache(x), function(x))
    (stats,) = cache.stats()
    assert (stats.state, stats.reason[:14]) == (State.DECLINED, "capture failed")
    assert (torch.cuda.current_stream(), gc.isenabled()) == (stream, True)
    assert_same_bits(torch.rand(4, device="cuda"), expected_draw)
    after = cached(hungry, "cuda")
    assert captured(after, x).replays == 2
    after.clear()
    assert torch.empty(8, pin_memory=True).is_pinned()
    assert reserved() <= before + 2**22


@pytest.mark.parametrize("enabled", [True, False])
def test_collection_is_paused_during_a_capture_and_restored(enabled):
    seen = Notes()
    cache = cached(lambda x: seen.append(gc.isenabled()) or x + 1, "cuda")
    gc.enable() if enabled else gc.disable()
    try:
        captured(cache, torch.ones(2, device="cuda"))
        assert (seen, gc.isenabled()) == ([enabled, False], enabled)
    finally:
        gc.enable()


def test_a_cache_may_die_during_a_capture():
    x = torch.ones(64, 64, device="cuda")
    before = reserved()
    victims = Notes([cached(hungry, "cuda")])
    captured(victims[0], x)

    def function(x):
        if torch.cuda.is_current_stream_capturing():
            victims.clear()
            gc.collect()
        return x + 1

    assert captured(cached(function, "cuda"), x).replays == 2
    assert reserved() < before + GIB


def test_another_thread_may_use_cuda_during_a_capture():
    results, stream = Notes(), torch.cuda.Stream()

    def elsewhere():
        with torch.cuda.stream(stream):
            results.append(torch.ones(2**24 + len(results), device="cuda").max().item())

    def function(x):
        thread = threading.Thread(target=elsewhere)
        thread.start(), thread.join()
        return x + 1

    assert captured(cached(function, "cuda"), torch.ones(2, device="cuda")).replays == 2
    assert results == [1, 1]


def test_a_function_that_skips_a_read_when_captured_replays_on_its_eager_path():
    def function(x):
        return x if not torch.cuda.is_current_stream_capturing() and x.all() else x * 1.5

    cache, x = cached(function, "cuda"), torch.ones(2, device="cuda")
    assert [cache(x).tolist() for _ in range(4)] == [[1, 1]] * 4
    assert (cache.stats()[0].guarded, cache.stats()[0].replays) == (True, 2)


def test_a_function_that_takes_another_path_when_captured_is_declined():
    def function(x):
        return x * 1.5 if torch.cuda.is_current_stream_capturing() else x + 0

    cache, x = cached(function, "cuda"), torch.ones(2, device="cuda")
    assert [cache(x).tolist() for _ in range(4)] == [[1, 1]] * 4
    assert "give guarded=True" in cache.stats()[0].reason


def test_inside_another_capture_it_passes_through():
    cache, x = cached(torch.sin, "cuda"), torch.zeros(4, device="cuda")
    captured(cache, x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = cache(x)
    x.fill_(1), graph.replay()
    assert_same_bits(out, x.sin())
    assert cache.bypassed == {"inside another capture": 1}


def test_a_capture_leaves_the_allocators_cache_alone():
    torch.empty(GIB, dtype=torch.uint8, device="cuda")
    before = torch.cuda.memory_reserved()
    cache = cached(torch.sin, "cuda")
    captured(cache, torch.ones(2, device="cuda"))
    assert torch.cuda.memory_reserved() >= before


def test_a_graphs_buffers_do_not_hold_on_to_a_large_cached_block():
    reserved()
    x = torch.ones(2**20, device="cuda")
    before = reserved()
    torch.empty(GIB, dtype=torch.uint8, device="cuda")
    cache = cached(torch.sin, "cuda")
    captured(cache, x)
    assert cache.held_bytes <= reserved() - before + 2**21 < GIB / 4


def test_a_compute_bound_call_is_told_apart_before_any_capture():
    x = torch.ones(8192, 8192, device="cuda")
    x @ x
    cache = GraphCache(lambda x: x @ x @ x, policy=Payback())
    cache.expect(100)
    for _ in range(5):
        cache(x), torch.cuda.synchronize()
    (stats,) = cache.stats()
    assert (stats.capture_ms, stats.reason[:13]) == (0, "compute-bound")


def test_each_stream_has_its_own_graph():
    cache, x = cached(torch.sin, "cuda"), torch.ones(4, device="cuda")
    captured(cache, x), torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        captured(cache, x)
        assert_same_bits(cache(x), x.sin())
    assert len(cache.stats()) == 2


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_inputs_on_a_device_that_is_not_the_current_one():
    cache = cached(torch.sin, "cuda")
    for _ in range(4):
        x = torch.randn(4, device="cuda:1")
        assert_same_bits(cache(x), x.sin())
    assert cache.stats()[0].replays == 3


def test_a_triton_kernel_is_declined_unless_it_is_opaque():
    triton = pytest.importorskip("triton")
    import triton.language as tl

    from graphcache import opaque

    globals()["tl"] = tl  # Triton looks names up in the module.

    @triton.jit
    def double(source, target):
        places = tl.arange(0, 4)
        tl.store(target + places, 2 * tl.load(source + places))

    def launch(x):
        double[(1,)](x, out := torch.zeros_like(x))
        return out

    x = torch.ones(4, device="cuda")
    assert "bypasses the dispatcher" in captured(guarded(launch, "cuda"), x).reason
    cache = guarded(lambda x: opaque(launch)(x * x.min().item()), "cuda")
    captured(cache, x)
    x[0] = 3
    assert (cache(x).tolist(), cache.stats()[0].replays) == ([6, 2, 2, 2], 2)


def test_a_thousand_graphs_in_one_process():
    code = """
import random, torch
from tests.graphcache.support import *
torch.set_grad_enabled(False)
x = torch.randn(4, 3, device="cuda")
for _ in range(1000):
    cache = cached(torch.sin, "cuda")
    assert captured(cache, x).replays == 2 and cache.held_bytes > 0
    cache.clear()
    integers = [random.getstate() for _ in range(30)]  # These would meet a damaged heap.
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_expandable_segments():
    code = """
import torch
from tests.graphcache.support import *
torch.set_grad_enabled(False)
module, reference = network("cuda"), network("cuda")
cache = cached(module, "cuda")
for _ in range(5):
    x = torch.randn(8, 64, device="cuda")
    assert_same_bits(module(x), reference(x))
(stats,) = cache.stats()
assert stats.replays == 4 and stats.pool_bytes > 0, stats
assert any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
cache.clear()
"""
    environment = {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
