"""Sets GraphCache beside eager, a hand-captured graph and torch.compile on the network."""

import argparse
import copy
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from graphcache import GraphCache
from harness.engine import Weights
from harness.models.kumo.engine import KumoEngine
from harness.models.sdm import Settings
from harness.upstream import sdm

Inputs = tuple[Tensor, Tensor, Tensor]
Method = Callable[..., Tensor]

ESTIMATORS, ROWS, TRAIN_ROWS, COLUMNS = 8, 768, 512, 8  # The shape of TabArena's diabetes.
FIRST_CALLS, WARM_CALLS = 8, 200


def make_inputs(seed: int) -> Inputs:
    torch.manual_seed(seed)
    return (
        torch.randn(ESTIMATORS, ROWS, COLUMNS, device="cuda"),
        torch.randint(2, (ESTIMATORS, TRAIN_ROWS), device="cuda", dtype=torch.int32),
        torch.zeros(ESTIMATORS, COLUMNS, device="cuda", dtype=torch.bool),
    )


class HandCaptured:
    """The floor: copy in, replay, copy out, with no key, no check and no timing."""

    def __init__(self, network: torch.nn.Module) -> None:
        self._network = network
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        if self._graph is None:
            self._inputs = [tensor.clone() for tensor in inputs]
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph):
                self._output = self._network(*self._inputs)
        for fixed, tensor in zip(self._inputs, inputs, strict=True):
            fixed.copy_(tensor)
        self._graph.replay()
        return self._output.clone()


def timed_ms(method: Method, inputs: Inputs) -> float:
    torch.cuda.synchronize()
    started = time.perf_counter()
    method(*inputs)
    torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - started)


def reserved_mib() -> float:
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved() / 2**20


def measure(methods: dict[str, Method]) -> dict[str, dict[str, Any]]:
    inputs, unseen = make_inputs(0), make_inputs(1)
    expected = methods["eager"](*unseen)  # This also compiles the network's own kernels.
    results: dict[str, dict[str, Any]] = {}
    for name, method in methods.items():
        before = reserved_mib()
        first_ms = sum(timed_ms(method, inputs) for _ in range(FIRST_CALLS))
        identical = torch.equal(method(*unseen).view(torch.int16), expected.view(torch.int16))
        results[name] = {
            "first_ms": first_ms,
            "mib": reserved_mib() - before,
            "identical": identical,
        }
    rounds = [{n: timed_ms(m, inputs) for n, m in methods.items()} for _ in range(WARM_CALLS)]
    for name, result in results.items():
        result["warm_ms"] = statistics.median(times[name] for times in rounds)
        saving = results["eager"]["warm_ms"] - result["warm_ms"]
        extra = result["first_ms"] - FIRST_CALLS * result["warm_ms"]
        result["break_even_calls"] = int(extra / saving) + 1 if saving > 0 else None
    return results


def print_table(results: dict[str, dict[str, Any]]) -> None:
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, synthetic data, seeded weights"
    )
    print("| | warm, ms | over the floor | breaks even at | memory, MiB | identical |")
    print("|---|---|---|---|---|---|")
    for name, result in results.items():
        over = result["warm_ms"] / results["hand-captured"]["warm_ms"] - 1
        even = ""
        if calls := result["break_even_calls"]:
            even = f"call {calls:,} ({calls * results['eager']['warm_ms'] / 1000:.2f} s)"
        cells = [f"{result['warm_ms']:.2f}", f"{over:+.1%}", even, f"{result['mib']:.0f}"]
        print(f"| {name} | {' | '.join(cells)} | {'yes' if result['identical'] else 'no'} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-compile", action="store_true", help="skip torch.compile's minute")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA device")
    model = KumoEngine.build(
        "classification", Settings(), Weights("seeded", 0), torch.device("cuda")
    )
    network = sdm.network(model, "classification")
    cached = copy.deepcopy(network)
    GraphCache(cached)
    methods: dict[str, Method] = {
        "eager": network,
        "hand-captured": HandCaptured(network),
        "GraphCache": cached,
    }
    if not arguments.no_compile:
        methods["torch.compile"] = torch.compile(copy.deepcopy(network), mode="reduce-overhead")
    with torch.inference_mode(), torch.autocast("cuda", torch.float16, cache_enabled=False):
        results = measure(methods)
    print_table(results)
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
