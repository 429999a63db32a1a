"""What a guarded cache cannot record, it declines, and the answer is still right."""

import numpy as np
import pytest
import torch

from graphcache import State, opaque, unwatched
from graphcache.context import current
from graphcache.tracing.intercept import intercepted
from tests.graphcache.support import Notes, assert_same_bits, captured, guarded, network


@unwatched
class Strays(dict):
    pass


STRAY = Strays()


def native_kernel(x, make):
    """Writes where neither the dispatcher nor a replaced method can see it."""
    out = make(x)
    with intercepted(None):
        out.copy_(x * 3)
    return out + 1


def swallow_an_error(x):
    try:
        return x.view(5)
    except RuntimeError:
        return x


def swap_data(x):
    y = x + 1
    y.data = x * 2
    return y + 1


REFUSALS = {
    "unique": (lambda x: x.unique(), "depends on the data"),
    "masked_select": (lambda x: x.masked_select(x > 0), "depends on the data"),
    "where": (lambda x: x + len(torch.where(x > 0)[0]), "depends on the data"),
    "repeats": (lambda x: x.repeat_interleave((x > 0).long()), "depends on the data"),
    "numpy": (lambda x: x * float(x.cpu().numpy().sum()), "NumPy or Arrow"),
    "asarray": (lambda x: x * float(np.asarray(x.cpu()).sum()), "NumPy or Arrow"),
    "dlpack": (lambda x: x * float(np.from_dlpack(x.cpu()).sum()), "NumPy or Arrow"),
    "pointer": (lambda x: x + x.data_ptr() % 2, "bypasses the dispatcher"),
    "kernel on empty": (lambda x: native_kernel(x, torch.empty_like), "bypasses the dispatcher"),
    "kernel on zeros": (lambda x: native_kernel(x, torch.zeros_like), "bypasses the dispatcher"),
    "global": (lambda x: x + STRAY["tensor"], "unknown origin"),
    "from_numpy": (lambda x: x + torch.from_numpy(STRAY["array"]).to(x.device), "unknown origin"),
    "own generator": (
        lambda x: x + 0 * torch.rand(4, generator=torch.Generator()).to(x),
        "unseeded",
    ),
    "reseeded": (lambda x: (torch.manual_seed(0), x + torch.rand_like(x))[1], "unseeded"),
    "draw on other data": (lambda x: torch.rrelu(x + 9, training=True), "unseeded"),
    "caught error": (swallow_an_error, "an operator raised"),
    "swapped data": (swap_data, "resized or replaced"),
    "as_strided": (lambda x: x.as_strided((2,), (1,), 0) + 1, "as_strided"),
    "object": (lambda x: {x.sum().item()}, "type set"),
    "opaque writer": (
        lambda x: opaque(lambda y: y.add_(1) * 2)(y := x + 1) + y,
        "writes to its inputs",
    ),
    "opaque view": (lambda x: opaque(lambda y: y[1:])(x + 1), "share memory"),
}


@pytest.mark.parametrize(("function", "reason"), REFUSALS.values(), ids=REFUSALS)
def test_what_cannot_be_recorded_is_declined_and_still_right(device, function, reason):
    cache = guarded(function, device)
    for call in range(4):
        x = torch.arange(4.0, device=device) - call
        STRAY.update(tensor=x * 2, array=np.full(4, call, np.float32))
        torch.manual_seed(0), torch.rand_like(x)
        assert_same_bits(cache(x), function(x))
    (stats,) = cache.stats()
    assert stats.state is State.DECLINED
    assert reason in stats.reason
    assert "tolist" not in vars(torch.Tensor)


def test_a_draw_that_depends_on_the_data_is_declined(device):
    cache = guarded(lambda p, generator: torch.bernoulli(p, generator=generator), device)
    for _ in range(3):
        cache(torch.rand(8, device=device), torch.Generator(device).manual_seed(0))
    assert "depends on the data" in cache.stats()[0].reason


def test_an_opaque_module_with_unwatched_weights_is_declined(device):
    hidden = Notes([opaque(network(device).forward)])
    stats = captured(guarded(lambda x: hidden[0](x), device), torch.ones(2, 64, device=device))
    assert "add it to modules=" in stats.reason


def test_an_error_while_recording_reaches_the_caller_and_the_cache_goes_on(device):
    def function(x):
        if x.sum() < 0:
            raise ValueError("negative")
        return x + 1

    cache, x = guarded(function, device), torch.ones(2, device=device)
    cache(x)
    with pytest.raises(ValueError, match="negative"):
        cache(-x)
    assert cache(x).tolist() == [2, 2]


def test_a_recording_that_runs_out_of_memory_is_answered_eagerly(device):
    def function(x):
        if current.tracer is not None:
            raise torch.OutOfMemoryError
        return x + 1

    cache = guarded(function, device)
    assert [cache(torch.ones(1, device=device)).item() for _ in range(3)] == [2, 2, 2]
    assert "out of memory" in cache.stats()[0].reason
