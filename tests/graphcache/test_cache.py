"""Wrapping, keys and pass-through: on CUDA graphs, and on the CPU's stand-in for them."""

import ast
import copy
import gc
import graphlib
import inspect
import pickle
import random
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch

import graphcache
from graphcache import GraphCache, State
from tests.graphcache.support import assert_same_bits, cached, captured, network


def test_replays_match_eager_and_earlier_outputs_stay_as_they_were(device):
    module, reference = network(device), network(device)
    cache = cached(module, device)
    inputs = [torch.randn(8, 64, device=device) for _ in range(6)]
    outputs = [module(x) for x in inputs]
    assert_same_bits(outputs, [reference(x) for x in inputs])
    assert cache.stats()[0].replays == 5


def test_it_comes_off_again(device):
    module = network(device)
    signature = inspect.signature(module.forward)
    cache = cached(module, device)
    assert inspect.signature(module.forward) == signature
    with pytest.raises(ValueError, match="already has"):
        GraphCache(module)
    captured(cache, torch.randn(8, 64, device=device))
    cache.remove()
    module(torch.randn(8, 64, device=device))
    assert ("forward" in vars(module), cache.held_bytes, cache.stats()) == (False, 0, [])


def test_every_part_of_the_layout_is_in_the_key(device):
    def function(x, y, scale):
        return (x * scale).sum(0) + y.sum() + (x is y)

    cache, base = cached(function, device), torch.randn(40, 40, device=device)
    square = base[:8, :8]
    calls = [
        (square, square, 1.0),
        (square, base[:8, :8], 1.0),
        (square, square, 1),
        (square, square, 0.0),
        (square, square, -0.0),
        (square.t(), square, 1.0),
        (base[:8, 1:9], square, 1.0),
        (square.contiguous(), square, 1.0),
        (square.double(), square, 1.0),
        (base[:1, :8].expand(8, 8), square, 1.0),
        (base[:0, :8], square, 1.0),
    ]
    for arguments in calls * 3:
        base.normal_()
        assert_same_bits(cache(*arguments), function(*arguments))
    assert [stats.replays for stats in cache.stats()] == [2] * len(calls)


def test_autocast_is_in_the_key_and_its_weight_cache_is_not_in_the_graph(device):
    module, reference, x = network(device), network(device), torch.randn(8, 64, device=device)
    cache = cached(module, device)
    captured(cache, x)
    with torch.autocast(device, torch.bfloat16):
        captured(cache, x)
        assert torch.is_autocast_cache_enabled()
    for changed in (module, reference):
        changed[0].weight.mul_(2)
    with torch.autocast(device, torch.bfloat16):
        assert_same_bits(module(x), reference(x))
    assert_same_bits(module(x), reference(x))
    assert [stats.replays for stats in cache.stats()] == [3, 3]


CHANGES = {
    "replaced": lambda m: setattr(m[0], "weight", torch.nn.Parameter(m[0].weight * 2)),
    "data swapped": lambda m: setattr(m[0].weight, "data", m[0].weight * 2),
    "transposed": lambda m: setattr(m[0].weight, "data", m[0].weight.data.t()),
    "cast": lambda m: m.half().float(),
    "layer swapped": lambda m: m.__setitem__(1, torch.nn.Tanh().eval()),
    "mode": lambda m: m.train(),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_changed_weights_make_a_new_key(device, change):
    module, reference, x = network(device), network(device), torch.randn(8, 64, device=device)
    cache = cached(module, device)
    captured(cache, x), x.cpu()
    assert captured(cache, x).state is State.KEPT
    change(module), change(reference)
    for _ in range(3):
        assert_same_bits(module(x), reference(x))
    old, new = cache.stats()
    assert (old.state, new.replays) == (State.DROPPED, 2)


@pytest.mark.parametrize("is_guarded", [False, True])
@pytest.mark.parametrize("first", [torch.inference_mode, torch.no_grad])
def test_inference_mode_and_no_grad_share_a_graph(device, first, is_guarded):
    module, reference = network(device), network(device)
    cache = cached(module, device, guarded=is_guarded)
    with first():
        captured(cache, torch.randn(8, 64, device=device))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            x = torch.randn(8, 64, device=device)
            assert_same_bits(module(x).add_(1), reference(x).add_(1))
    assert cache.stats()[0].replays >= 3


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_starts_empty_and_uses_its_own_weights(device, duplicate):
    module, x = network(device), torch.randn(8, 64, device=device)
    cache = cached(module, device)
    captured(cache, x)
    twin = duplicate(module)
    assert twin.forward.stats() == []
    twin[3].weight.zero_()
    assert captured(twin.forward, x).replays == 2
    assert not twin(x).any()
    assert module(x).any()


def test_a_buffer_is_updated_once_a_call_even_as_the_weights_change(device):
    module, x = torch.nn.BatchNorm1d(4).to(device), torch.randn(8, 4, device=device)
    cache = cached(module, device)
    captured(cache, x), x.cpu(), captured(cache, x)
    before = int(module.num_batches_tracked)
    module(x)
    module.weight = torch.nn.Parameter(module.weight * 2)
    module(x)
    assert module.num_batches_tracked == before + 2


def test_a_write_to_a_batch_norms_result_is_no_write_to_the_weights(device):
    module = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.ReLU(inplace=True))
    cache, x = cached(module.to(device).eval(), device, verify=1), torch.randn(8, 4, device=device)
    assert captured(cache, x).verified > 0


def test_what_a_graph_cannot_serve_passes_through(device):
    module, x = network(device), torch.randn(8, 64, device=device)
    cache = cached(lambda x, cache=None, extra=None: module(x), device, modules=[module])
    with torch.enable_grad():
        assert cache(x).requires_grad
    cache(x, cache={})
    cache(x, extra=object())
    cache(x, extra=torch.Generator(device))
    torch.vmap(cache)(x)
    module[0].register_forward_hook(lambda *_: None)
    cache(x)
    assert (cache.stats(), len(cache.bypassed)) == ([], 6)


def test_cpu_tensors_pass_through():
    cache = GraphCache(torch.sin)
    for _ in range(5):
        assert_same_bits(cache(torch.ones(2)), torch.ones(2).sin())
    assert (cache.stats(), cache.bypassed.total()) == ([], 5)


def test_under_torch_compile_it_passes_through(device):
    module, x = network(device), torch.randn(8, 64, device=device)
    cache = cached(module, device)
    compiled = torch.compile(module, backend="eager", fullgraph=True)
    for _ in range(4):
        assert_same_bits(compiled(x), network(device)(x))
    assert cache.stats() == []


@pytest.mark.parametrize("draw", [torch.rand_like, lambda x: x * random.random()])
def test_a_function_that_draws_gives_the_eager_sequence(device, draw):
    def sequence(function):
        torch.manual_seed(1), random.seed(1)
        return [function(torch.ones(4, device=device)) for _ in range(5)]

    cache = cached(draw, device)
    assert_same_bits(sequence(cache), sequence(draw))
    assert cache.stats()[0].reason == "an unseeded random draw"


@pytest.mark.parametrize("is_guarded", [False, True])
def test_a_function_that_writes_to_its_input_stays_eager(device, is_guarded):
    cache, x = (
        cached(lambda x: x.add_(1), device, guarded=is_guarded),
        torch.zeros(2, device=device),
    )
    with torch.inference_mode():
        assert "writes to its inputs" in captured(cache, x).reason
    assert x.tolist() == [3, 3]


@pytest.mark.parametrize("is_guarded", [False, True])
def test_a_function_that_fills_a_dict_stays_eager(device, is_guarded):
    cache = cached(lambda x, seen: seen.setdefault("x", x + 1), device, guarded=is_guarded)
    for _ in range(4):
        cache(torch.zeros(2, device=device), seen := {})
        assert "x" in seen


def test_importing_it_needs_torch_alone():
    code = """
import sys, torch
before = set(sys.modules)
import graphcache
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert set(done.stdout.split()) - {"torch"} == {"graphcache"}


def test_the_host_backend_and_the_policies_fit_their_protocols():
    from graphcache import Policy, Trial
    from graphcache.backends.base import Backend, Pool, Stopwatch
    from graphcache.host import HostBackend, HostPool, HostStopwatch

    for protocol, kind in (
        (Backend, HostBackend),
        (Pool, HostPool),
        (Stopwatch, HostStopwatch),
        (Policy, Trial),
    ):
        assert {name for name in vars(protocol) if not name.startswith("_")} <= set(dir(kind))


def test_no_module_imports_itself_in_a_circle():
    root = Path(graphcache.__file__).parent
    imports = {}
    for path in root.rglob("[!_]*.py"):
        nodes = [n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.ImportFrom)]
        named = {f"{node.module}.{alias.name}" for node in nodes for alias in node.names}
        module = ".".join(path.relative_to(root.parent).with_suffix("").parts)
        imports[module] = named | {node.module for node in nodes}
    assert "graphcache.cache" in list(graphlib.TopologicalSorter(imports).static_order())


def test_clear_lets_go_of_replaced_weights_and_the_next_graph_has_the_new_ones(device):
    module, x = network(device), torch.ones(2, 64, device=device)
    cache = cached(module, device, guarded=True)
    captured(cache, x)
    replaced = weakref.ref(module[0].weight)
    module[0].weight = torch.nn.Parameter(2 * module[0].weight)
    cache.clear()
    gc.collect()
    assert replaced() is None
    module[2].weight = torch.nn.Parameter(2 * module[2].weight)
    assert captured(cache, x).replays == 1
    assert_same_bits(module(x), cache.__wrapped__(x))
