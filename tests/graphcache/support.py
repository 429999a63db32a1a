import torch

from graphcache import GraphCache, State, Trial, unwatched
from graphcache.host import HostBackend
from graphcache.policy import Decision


class Always(Trial):
    """Captures on a layout's second call and never drops, so that no test depends on a clock."""

    def consider(self, layout, ledger, outlook):
        return Decision(State.TRIAL if layout.calls else State.WATCHING, "test")

    def judge(self, layout, device_bytes):
        return Decision(State.KEPT, "test")

    def judge_recording(self, layout, waited_ms):
        return None


class Never(Always):
    def consider(self, layout, ledger, outlook):
        return Decision(State.DECLINED, "test")


@unwatched
class Notes(list):
    """What a cached function tells a test, or is told by it. No cache looks inside."""

    def next(self, default=None):
        return self.pop(0) if self else default


def backend_for(device):
    return HostBackend() if device == "cpu" else None


def cached(target, device, **options):
    return GraphCache(target, **{"policy": Always(), "backend": backend_for(device), **options})


def guarded(target, device, **options):
    return cached(target, device, guarded=True, **options)


def captured(cache, *args, **kwargs):
    """Calls until the layout has had its chance, and returns its stats."""
    for _ in range(3):
        cache(*args, **kwargs)
    return cache.stats()[-1]


def network(device, width=64):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(width, width), torch.nn.GELU(), torch.nn.Linear(width, width)]
    return torch.nn.Sequential(*layers, torch.nn.LayerNorm(width)).to(device).eval()


def assert_same_bits(actual, expected):
    if isinstance(expected, torch.Tensor):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert as_bytes(actual) == as_bytes(expected)
    elif isinstance(expected, list | tuple):
        assert type(actual) is type(expected)
        for left, right in zip(actual, expected, strict=True):
            assert_same_bits(left, right)
    else:
        assert repr(actual) == repr(expected)


def as_bytes(tensor):
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.flatten())
    return flat.view(torch.uint8).tolist() if flat.numel() else []
