"""Times KumoTabular-S's network eager, fused and under torch.compile, in two tables' shapes."""

import argparse
import copy
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor

from harness.acceleration.fusion import Fusion
from harness.engine import Weights
from harness.upstream import sdm

SHAPES = {"coil2000": (9822, 85), "heloc": (10459, 23)}
ESTIMATORS, WARM_CALLS = 8, 7


def seconds(call: Callable[..., object], *inputs: Tensor) -> float:
    torch.cuda.synchronize()
    started = time.perf_counter()
    call(*inputs)
    torch.cuda.synchronize()
    return time.perf_counter() - started


def compare(table: str, compiled: bool) -> None:
    rows, columns = SHAPES[table]
    model = sdm.build(
        "KumoTabular", "classification", Weights("seeded", 0), torch.device("cuda"), size="small"
    )
    fused = copy.deepcopy(model)
    ways: dict[str, Callable[..., Tensor]] = {
        "eager": sdm.network(model, "classification"),
        "fused": sdm.network(fused, "classification"),
    }
    if compiled:
        ways["torch.compile"] = torch.compile(copy.deepcopy(ways["eager"]), dynamic=False)
    inputs = (
        torch.randn(ESTIMATORS, rows, columns, device="cuda"),
        torch.randint(2, (ESTIMATORS, 2 * rows // 3), device="cuda", dtype=torch.int32),
        torch.zeros(ESTIMATORS, columns, device="cuda", dtype=torch.bool),
    )
    Fusion(fused)
    with torch.inference_mode(), torch.autocast("cuda", torch.float16):
        expected = ways["eager"](*inputs).view(torch.int16)
        first = {way: seconds(call, *inputs) for way, call in ways.items()}
        turns = [{w: seconds(call, *inputs) for w, call in ways.items()} for _ in range(WARM_CALLS)]
        for way, call in ways.items():
            warm = statistics.median(turn[way] for turn in turns)
            changed = (call(*inputs).view(torch.int16) != expected).float().mean()
            cells = f"{1000 * warm:.0f} | {max(first[way] - warm, 0):.1f} | {changed:.0%}"
            print(f"| {table} | {way} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=list(SHAPES), help="by default both")
    parser.add_argument("--no-compile", action="store_true", help="skip torch.compile's minutes")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA device")
    card = torch.cuda.get_device_name()
    print(f"{card}, torch {torch.__version__}, synthetic data, seeded weights")
    print("| shape | way | warm, ms | compiling, s | values that differ |\n|---|---|---|---|---|")
    for table in [options.table] if options.table else SHAPES:
        compare(table, not options.no_compile)


if __name__ == "__main__":
    main()
