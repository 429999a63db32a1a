"""A cached call gives eager's bits and eager's side effects, whatever the function does."""

import copy
import os
import warnings

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from graphcache import GraphCache, GraphCacheWarning, State, opaque
from tests.graphcache.support import (
    Never,
    assert_same_bits,
    backend_for,
    cached,
    captured,
    guarded,
    network,
)

BOTH = pytest.mark.parametrize("is_guarded", [False, True])


def follow(cache, function, inputs):
    for x in inputs:
        assert_same_bits(cache(x), function(x))
    return cache.stats()[-1]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", ["einsum", "inner", "linear", "attention"])
def test_composite_operators_keep_their_types_and_kernels(device, name, autocast, mode):
    linear = nn.Linear(32, 32).to(device)
    attention = nn.MultiheadAttention(32, 4, batch_first=True).to(device).eval()
    function = {
        "einsum": lambda x: torch.einsum("bij,bkj->bik", x, x),
        "inner": lambda x: torch.inner(x, x),
        "linear": lambda x: linear(x.transpose(0, 1)),
        "attention": lambda x: attention(x, y := x + 1, y)[0],
    }[name]
    cache = guarded(function, device, modules=[linear, attention])
    with mode(), torch.autocast(device, torch.bfloat16, enabled=autocast):
        zeros_first = [torch.randn(2, 5, 32, device=device) * (call > 1) for call in range(4)]
        assert follow(cache, function, zeros_first).replays == 2


def test_a_kernel_chosen_inside_the_function_is_the_one_replayed(device):
    def function(q):
        with sdpa_kernel(SDPBackend.MATH):
            return nn.functional.scaled_dot_product_attention(q, q, q)

    inputs = [torch.randn(1, 2, 8, 8, device=device) * (call > 1) for call in range(4)]
    nn.functional.scaled_dot_product_attention(*inputs[:3])  # A first call orders the kernels.
    assert follow(guarded(function, device), function, inputs).replays == 2
    assert torch.backends.cuda.flash_sdp_enabled()


@BOTH
def test_an_argument_keeps_its_gradient_and_its_attributes(device, is_guarded):
    def function(x):
        return x.grad * x.scale + x.requires_grad + isinstance(x, nn.Parameter)

    def argument(scale):
        x = nn.Parameter(torch.ones(4, device=device))
        x.grad, x.scale = torch.randn(4, device=device), scale
        return x

    cache = cached(function, device, guarded=is_guarded)
    follow(cache, function, map(argument, (2.0, 2.0, 2.0, 3.0)))
    assert [stats.calls for stats in cache.stats()] == [3, 1]
    assert cache.stats()[0].replays > 0


def test_a_reshape_in_the_recorded_call_alone_reaches_the_callers_tensor(device):
    cache = guarded(lambda x: x.unsqueeze_(0) if x.sum() > 0 else x + 1, device)
    cache(-torch.ones(4, device=device))
    assert cache(x := torch.ones(4, device=device)) is x
    assert (x.shape, cache.stats()[0].state) == ((1, 4), State.DECLINED)


def test_a_recorded_call_that_changes_a_list_and_a_tensor_does_each_once(device):
    def function(x, log):
        if x.sum() > 0:
            log.append(x.add_(1))
        return x + 1

    cache = guarded(function, device)
    cache(-torch.ones(1, device=device), [])
    cache(x := torch.ones(1, device=device), log := [])
    assert (x.item(), len(log), log[0] is x) == (2, 1, True)


def test_a_gradient_taken_inside_is_declined(device):
    def force(x):
        with torch.enable_grad():
            z = x.detach().requires_grad_()
            return torch.autograd.grad((z**2).sum(), z)[0]

    stats = follow(guarded(force, device), force, torch.randn(3, 16, device=device))
    assert stats.reason == "takes gradients inside the call"


@pytest.mark.parametrize("view", [torch.atleast_3d, lambda x: torch.einsum("ii->i", x)])
def test_a_write_through_a_view_after_a_guard(device, view):
    def function(x):
        gram = x @ x.T * (1 + bool(x.isnan().any()))
        view(gram).clamp_(min=1.0)
        return gram

    inputs = [torch.full((2, 2), value, device=device) for value in (1.0, 1.0, 1.0, 0.0)]
    assert follow(guarded(function, device), function, inputs).replays == 2


@BOTH
@pytest.mark.parametrize("nested", [False, True])
def test_running_statistics_are_updated_once_a_call(device, is_guarded, nested):
    plain, wrapped = (nn.InstanceNorm1d(4, track_running_stats=True).to(device) for _ in range(2))
    cached(wrapped, device, guarded=is_guarded)
    call = guarded(lambda x: wrapped(x) * x.max().item(), device) if nested else wrapped
    for _ in range(6):
        x = torch.randn(2, 4, 8, device=device)
        plain(x), call(x)
    assert_same_bits(wrapped.running_mean, plain.running_mean)


@BOTH
def test_running_statistics_given_as_arguments_are_updated(device, is_guarded):
    def function(x, mean, variance):
        return nn.functional.batch_norm(x, mean, variance, training=True)

    cache = cached(function, device, guarded=is_guarded)
    ours, theirs = ([torch.ones(4, device=device) for _ in range(2)] for _ in range(2))
    for x in torch.randn(4, 8, 4, device=device):
        cache(x, *ours), function(x, *theirs)
    assert_same_bits(ours, theirs)


def test_a_nested_write_that_the_recording_never_met_happens_once(device):
    count = torch.zeros((), device=device)
    inner = cached(lambda x: x + count.add_(1) if x.sum() > 0 else x + 1, device, guarded=True)
    outer = guarded(lambda x: inner(x + 0) * x[0].item(), device)
    assert captured(outer, -torch.ones(2, device=device)).replays == 1
    outer(torch.tensor([-2.0, 5.0], device=device))
    assert count == 1


def test_an_eager_piece_that_starts_to_write_does_so_once_a_call(device):
    plain, wrapped = (nn.BatchNorm1d(4).to(device).eval() for _ in range(2))
    cached(wrapped, device, policy=Never())
    outer = guarded(lambda x: wrapped(x + 0) * x.max().item(), device, modules=[wrapped])
    x = torch.randn(8, 4, device=device)
    assert [captured(outer, x) for _ in range(2)][-1].state is State.KEPT
    plain.train()(x), wrapped.train(), outer(x)
    assert_same_bits(wrapped.running_mean, plain.running_mean)


def test_an_opaque_step_that_writes_nothing_new_this_time_is_still_declined(device):
    top = torch.full((), 9.0, device=device)
    step = opaque(lambda x: top.clamp_(min=x.max()) * 1)
    stats = captured(guarded(lambda x: step(x), device), torch.ones(2, device=device))
    assert "writes to its inputs or weights" in stats.reason


class Stateful(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.linear, self.change = nn.Linear(4, 4), change
        self.calls, self.log, self.last = 0, [], None

    def forward(self, x):
        self.change(self, x)
        return self.linear(x) + self.calls + len(self.log)


@BOTH
@pytest.mark.parametrize(
    "change",
    [
        lambda m, x: setattr(m, "calls", m.calls + 1),
        lambda m, x: m.log.append(1),
        lambda m, x: setattr(m, "last", x),
    ],
)
def test_a_module_that_changes_its_attributes_stays_eager(device, change, is_guarded):
    module = Stateful(change).to(device)
    twin, x = copy.deepcopy(module), torch.randn(2, 4, device=device)
    cache = cached(module, device, guarded=is_guarded)
    for _ in range(5):
        assert_same_bits([module(x.add_(1)), module.last], [twin(x), twin.last])
    assert cache.stats()[0].reason.startswith("changes an attribute or a variable: Stateful.")


scripted = getattr(torch.jit, "script", lambda module: module)  # torch 2.16 has none.


class Folded(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.inner = scripted(nn.Linear(4, 4).to(device))
        self.folded, self.tables, self.scale = (
            torch.ones(4, device=device),
            {"a": torch.ones(4, device=device)},
            1.0,
        )

    def forward(self, x):
        return self.inner(x) * self.folded * self.scale + self.tables["a"].data


REBUILDS = {
    "a plain tensor": lambda m: setattr(m, "folded", m.folded * 2),
    "a tensor in a dict": lambda m: m.tables.update(a=m.tables["a"] * 2),
    "a number": lambda m: setattr(m, "scale", 3.0),
    "a scripted weight": lambda m: setattr(m.inner, "weight", nn.Parameter(m.inner.weight * 2)),
}


@BOTH
@pytest.mark.parametrize("rebuild", REBUILDS.values(), ids=REBUILDS)
def test_whatever_a_module_holds_is_in_the_key(device, rebuild, is_guarded):
    module, x = Folded(device), torch.randn(2, 4, device=device)
    cache = cached(module, device, guarded=is_guarded)
    assert captured(cache, x).replays > 0
    rebuild(module)
    assert_same_bits(module(x), Folded.forward(module, x))
    assert cache.stats()[0].state is State.DROPPED


@pytest.mark.parametrize("step", [torch.linalg.eigvalsh, torch.linalg.inv])
def test_an_operator_that_cannot_be_captured_runs_between_graphs(device, step):
    def function(x):
        return step(x @ x.T + torch.eye(4, device=device)).sin() * torch.arange(2).sum()

    stats = follow(guarded(function, device), function, torch.randn(5, 4, 4, device=device))
    assert (stats.replays >= 2, stats.steps_apart) == (
        True,
        device == "cuda" or step is not torch.linalg.inv,
    )


def test_a_tensor_given_twice_after_a_guard_is_still_one(device):
    attention = nn.MultiheadAttention(32, 4, batch_first=True).to(device).eval()

    def function(x):
        return attention(y := x * (1 + bool(x.isnan().any())), y, y)[0]

    inputs = [torch.randn(2, 5, 32, device=device) * (call > 1) for call in range(5)]
    assert follow(guarded(function, device, modules=[attention]), function, inputs).replays == 3


def test_a_global_hook_makes_calls_pass_through(device):
    module, x = network(device), torch.randn(2, 64, device=device)
    cache = guarded(module.__call__, device, modules=[module])
    captured(cache, x)
    with nn.modules.module.register_module_forward_hook(lambda m, i, out: out * 2):
        assert_same_bits(cache(x), module(x))


def test_a_script_that_reads_data_unseen_is_declined(device):
    source = "def first(x):\n    values: List[int] = x.tolist()\n    return values[0]\n"
    first = torch.jit.CompilationUnit(source).first
    inputs = torch.tensor([[2, 3]] * 3 + [[5, 3]], device=device).unbind()
    cache = guarded(lambda x: x * first(x), device)
    assert "TorchScript" in follow(cache, lambda x: x * first(x), map(torch.clone, inputs)).reason


@BOTH
def test_results_share_memory_as_eagers_do(device, is_guarded):
    cache = cached(lambda x: (x, x[1], y := x + 1, y[0], y), device, guarded=is_guarded)
    captured(cache, torch.zeros(2, 2, device=device))
    same, row, made, its_row, again = cache(x := torch.zeros(2, 2, device=device))
    row.fill_(7), its_row.fill_(8)
    assert (same is x, made is again, cache.stats()[0].replays > 1) == (True, True, True)
    assert (x.tolist(), made.tolist()) == ([[0, 0], [7, 7]], [[8, 8], [1, 1]])


def test_verify_finds_what_no_cache_can_see(device, monkeypatch):
    monkeypatch.setenv("SCALE", "1")
    cache, x = (
        guarded(lambda x: x * int(os.environ["SCALE"]), device, verify=2),
        torch.ones(1, device=device),
    )
    assert [cache(x).item() for _ in range(5)] == [1] * 5
    monkeypatch.setenv("SCALE", "2")
    with pytest.warns(GraphCacheWarning, match="differed from eager"):
        assert [cache(x).item() for _ in range(3)] == [2] * 3
    (stats,) = cache.stats()
    assert (stats.state, stats.verified) == (State.DROPPED, 2)


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda cache, x: cache(x, object()), "type object"),
        (
            lambda cache, x: torch.enable_grad()(cache)(x, None),
            r"gradients .* torch\.inference_mode",
        ),
        (lambda cache, x: cache(x, float(torch.rand(()))), "no input layout repeats. Pad"),
    ],
)
def test_a_cache_that_replays_nothing_warns_once(device, call, said):
    cache = GraphCache(lambda x, extra: x + 1, backend=backend_for(device))
    with pytest.warns(GraphCacheWarning, match=said) as seen:
        for _ in range(100):
            call(cache, torch.ones(1, device=device))
    assert len(seen) == 1


def test_hopeless_calls_are_only_sampled_and_a_good_one_is_still_found(device):
    cache, x = cached(lambda x, extra: x + 1, device, warn=False), torch.ones(1, device=device)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(200):
            cache(x, object())
    assert cache.bypassed["a value of type object, which may hold state"] < 50
    for _ in range(20):
        cache(x, None)
    assert cache.stats()[0].replays > 0
