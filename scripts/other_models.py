"""Times GraphCache on well-known models as they are usually called: random weights, batch 1.

Needs torchvision, timm and transformers.
"""

import argparse
import copy
import time
from collections.abc import Callable
from typing import Any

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
COMPILED = ("resnet50", "BERT base")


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


def compare(name: str, precision: torch.dtype, compile_too: bool) -> None:
    build, inputs = MODELS[name]
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = build().to(precision).eval()
    calls = [inputs("cuda") for _ in range(CALLS)]
    calls = [(tuple(x.to(precision) for x in args), kwargs) for args, kwargs in calls]
    ways: dict[str, Any] = {"plain": copy.deepcopy(model), "guarded": copy.deepcopy(model)}
    caches = {
        way: GraphCache(ways[way], guarded=way == "guarded", policy=Trial(), warn=False)
        for way in ways
    }
    if compile_too:
        ways["torch.compile"] = torch.compile(copy.deepcopy(model), mode="reduce-overhead")
    with torch.inference_mode():
        timed(model, calls[:5], None)  # Loads the kernels, for every way alike.
        eager_s, expected, _ = timed(model, calls, None)
        for way, wrapped in ways.items():
            seconds, _, identical = timed(wrapped, calls, expected)
            warm_ms = 50 * timed(wrapped, calls[:20], expected)[0]
            said = ""
            if cache := caches.get(way):
                said = "; ".join(
                    [*(f"{s.state}: {s.reason}" for s in cache.stats()), *cache.bypassed]
                )
                cache.remove()
            cells = [
                name,
                way,
                f"{1000 * eager_s / CALLS:.2f}",
                f"{warm_ms:.2f}",
                f"{eager_s / seconds:.2f}x",
            ]
            print(f"| {' | '.join(cells)} | {'yes' if identical else 'no'} | {said} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-compile", action="store_true", help="skip torch.compile's minutes")
    parser.add_argument("--precision", choices=["float32", "float16"], default="float32")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA device")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {options.precision}")
    print(
        f"| model | way | eager, ms | warm, ms | over {CALLS} calls | identical | |\n|{'---|' * 7}"
    )
    for name in MODELS:
        compare(
            name, getattr(torch, options.precision), name in COMPILED and not options.no_compile
        )


if __name__ == "__main__":
    main()
