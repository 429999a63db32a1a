"""Times `accelerate` on one fit and many predictions of fresh rows, in diabetes's shape."""

import argparse
import time
from typing import Any

import numpy as np
import pandas as pd
import torch

from graphcache import State
from harness import accelerate
from harness.engine import Weights
from harness.upstream import sdm

TRAIN_ROWS, QUERY_ROWS, COLUMNS = 512, 256, 8
MODELS: dict[str, dict[str, Any]] = {"KumoTabular": {"size": "small"}, "TabICLv2": {}}
DEVICE = torch.device("cuda")


def rows(seed: int, count: int) -> Any:
    frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(count, COLUMNS))).add_prefix("x")
    return sdm.to_table(frame, dict.fromkeys(frame, "numerical"), DEVICE)


def serve(model: Any, queries: list[Any]) -> tuple[float, list[float], list[bytes]]:
    """The fit's seconds, each prediction's with its copy to the host, and the predictions."""
    target = sdm.target_table(pd.Series(np.arange(TRAIN_ROWS) % 2), "classification", DEVICE)
    context, generator = rows(0, TRAIN_ROWS), torch.Generator(DEVICE).manual_seed(0)
    started = time.perf_counter()
    model.fit(context, target, num_estimators=8, estimator_batch_size=8, generator=generator)
    torch.cuda.synchronize()
    fit_s, seconds, predictions = time.perf_counter() - started, [], []
    for query in queries:
        started = time.perf_counter()
        predictions.append(sdm.to_host(model.predict(query), 2).tobytes())
        seconds.append(time.perf_counter() - started)
    return fit_s, seconds, predictions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=500)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA device")
    queries = [rows(seed, QUERY_ROWS) for seed in range(1, options.calls + 1)]
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, synthetic data, seeded weights"
    )
    header = (
        "| model | eager, ms | accelerated, ms | warm, ms | speedup | with the fit | identical |"
    )
    print(f"{header}\n|{'---|' * 7}")
    for name, size in MODELS.items():
        model = sdm.build(name, "classification", Weights("seeded", 0), DEVICE, **size)
        with torch.autocast("cuda", torch.float16):
            serve(model, queries[:3])  # Loads the kernels, for both alike.
        with torch.autocast("cuda", torch.float16):
            eager_fit, eager, expected = serve(model, queries)
        handle = accelerate(model)
        with torch.autocast("cuda", torch.float16):
            fit, cached, found = serve(model, queries)
        times = [f"{1000 * x:.1f}" for x in (np.mean(eager), np.mean(cached), np.median(cached))]
        gains = sum(eager) / sum(cached), (eager_fit + sum(eager)) / (fit + sum(cached))
        cells = [
            name,
            *times,
            *(f"{gain:.2f}x" for gain in gains),
            "yes" if found == expected else "no",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
        for part, cache in handle.caches.items():
            for each in cache.stats():
                counts = f"{each.replays} of {each.calls} replayed"
                print(f"  {part}: {counts}, {each.capture_ms:.0f} ms to capture; {each.reason}")
        blocks = handle.fused_stats()
        print(
            f"  fused: {sum(each.state is State.KEPT for each in blocks)} of {len(blocks)} modules"
        )
        handle.remove()


if __name__ == "__main__":
    main()
