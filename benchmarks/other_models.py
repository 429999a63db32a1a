"""Times GraphCache on well-known models as they are usually called: random weights, batch 1.

Needs torchvision, timm and transformers.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import timm
import torch
import torchvision
import transformers
from torch.utils._pytree import tree_leaves

from graphcache import GraphCache, Trial

CALLS, TOKENS = 120, 128
Inputs = Callable[[str], tuple[tuple[Any, ...], dict[str, Any]]]


def image(device: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return (torch.randn(1, 3, 224, 224, device=device),), {}


def text(device: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    ids = torch.randint(1000, (1, TOKENS), device=device)
    return (), {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def llama() -> torch.nn.Module:
    sizes = {"hidden_size": 512, "intermediate_size": 1376, "num_attention_heads": 8}
    config = transformers.LlamaConfig(num_hidden_layers=12, use_cache=False, **sizes)
    return transformers.LlamaForCausalLM(config)


MODELS: dict[str, tuple[Callable[[], torch.nn.Module], Inputs]] = {
    "resnet50": (torchvision.models.resnet50, image),
    "ViT-S/16": (lambda: timm.create_model("vit_small_patch16_224"), image),
    "BERT base": (lambda: transformers.BertModel(transformers.BertConfig(use_cache=False)), text),
    "GPT-2": (lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False)), text),
    "Llama, 12 layers of 512": (llama, text),
}


def timed(
    model: Any, calls: list[Any], expected: list[Any] | None
) -> tuple[float, list[Any], bool]:
    """Seconds for all calls, each waited for; their results; and whether those were expected."""
    seconds, results, identical = 0.0, [], True
    for index, (args, kwargs) in enumerate(calls):
        torch.cuda.synchronize()
        started = time.perf_counter()
        result = model(*args, **kwargs)
        torch.cuda.synchronize()
        seconds += time.perf_counter() - started
        bits = [leaf.cpu().view(torch.uint8) for leaf in tree_leaves(result)]
        if expected is None:
            results.append((type(result), bits))
        else:
            kind, wanted = expected[index]
            identical &= kind is type(result) and all(map(torch.equal, bits, wanted))
    return seconds, results, identical


def prepared(name: str, precision: torch.dtype) -> tuple[torch.nn.Module, list[Any]]:
    build, inputs = MODELS[name]
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = build().to(precision).eval()
    calls = [inputs("cuda") for _ in range(CALLS)]
    return model, [(tuple(x.to(precision) for x in args), kwargs) for args, kwargs in calls]


def compare(name: str, precision: torch.dtype) -> None:
    model, calls = prepared(name, precision)
    with torch.inference_mode():
        timed(model, calls[:5], None)  # Loads the kernels, for every way alike.
        eager_s, expected, _ = timed(model, calls, None)
        for way in ("unguarded", "guarded"):
            cache = GraphCache(model, guarded=way == "guarded", policy=Trial(), warn=False)
            seconds, _, identical = timed(model, calls, expected)
            said = [*(f"{s.state}: {s.reason}" for s in cache.stats()), *cache.bypassed]
            cache.remove()
            cells = [name, way, f"{1000 * eager_s / CALLS:.2f}", f"{eager_s / seconds:.2f}x"]
            print(f"| {' | '.join([*cells, 'yes' if identical else 'no', *said])} |", flush=True)


class HandCaptured:
    """The floor: copy in, `graph.replay()`, copy out. It has no key and no check."""

    def __init__(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._inputs = [tensor.clone() for tensor in self._given(args, kwargs)]
        self._graph = torch.cuda.CUDAGraph()
        # Hugging Face's models would otherwise build a mask, which eager leaves out as all ones.
        as_in_eager = mock.patch("torch.cuda.is_current_stream_capturing", lambda: False)
        with torch.cuda.graph(self._graph), as_in_eager:
            self._outputs = tree_leaves(model(*self._inputs))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for fixed, tensor in zip(self._inputs, self._given(args, kwargs), strict=True):
            fixed.copy_(tensor)
        self._graph.replay()
        return [tensor.clone() for tensor in self._outputs]

    @staticmethod
    def _given(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        return args or (kwargs["input_ids"],)


def compare_warm(name: str, compiled: bool) -> None:
    """Median times, in turns. The floor less `torch.compile` is what its fused kernels save."""
    model, calls = prepared(name, torch.float16)
    ways: dict[str, Any] = {way: copy.deepcopy(model) for way in ("unguarded", "guarded")}
    for way, each in ways.items():
        GraphCache(each, guarded=way == "guarded", policy=Trial())
    if compiled:
        ways["torch.compile"] = torch.compile(copy.deepcopy(model), mode="reduce-overhead")
    with torch.inference_mode():
        timed(model, calls[:5], None)
        ways = {"bare replay": HandCaptured(model, *calls[0]), **ways}
        rounds = [{w: timed(each, [call], None)[0] for w, each in ways.items()} for call in calls]
    warm = {way: 1000 * statistics.median(times[way] for times in rounds) for way in ways}
    cells = (f"{way} {ms:.3f} ms ({ms / warm['bare replay'] - 1:+.0%})" for way, ms in warm.items())
    print(f"{name}, warm: {', '.join(cells)}", flush=True)


class Idle(torch.nn.Module):
    """Has resnet50's weights for a cache to watch, and takes no time of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.weights = torchvision.models.resnet50().cuda()

    def forward(self, x: torch.Tensor, extra: object = None) -> object:
        return {x}  # No graph returns a set.


def print_overhead() -> None:
    """What a call that no graph serves pays, before and after the cache begins to sample."""
    model, x = Idle().eval(), torch.ones(8, device="cuda")
    cache = GraphCache(model, warn=False)
    for name, extra in (("declined", None), ("bypassed", object())):
        with torch.inference_mode():
            for _ in range(5):
                model(x, extra)
            started = time.perf_counter()
            for _ in range(16):
                model(x, extra)
            first = (time.perf_counter() - started) / 16
            for _ in range(1000):
                model(x, extra)
            later = (time.perf_counter() - started - 16 * first) / 1000
        print(
            f"A {name} call: {1e6 * first:.0f} µs at first, {1e6 * later:.0f} µs later", flush=True
        )
        cache.clear()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-compile", action="store_true", help="skip torch.compile's minutes")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA device")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print(f"| model | way | eager, ms | over {CALLS} calls | identical | |")
    for precision in (torch.float16, torch.float32):
        print(f"| {precision} |")
        for name in MODELS:
            compare(name, precision)
    print_overhead()
    for name in ("resnet50", "BERT base"):
        compare_warm(name, not options.no_compile)


if __name__ == "__main__":
    main()
