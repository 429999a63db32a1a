"""Times KumoTabular-S on requests of 1 to 64 rows: unannounced, and after `warm_up`."""

import argparse
import copy
import time
from typing import Any

import numpy as np
import pandas as pd
import torch

from harness import accelerate
from harness.engine import Weights
from harness.errors import first_line
from harness.upstream import sdm

TRAIN_ROWS, COLUMNS, SIZES = 2000, 8, range(1, 65)
MIN_REQUESTS = 500
OTHER_ROWS = 100
"""A size that no request has, to load and check the kernels with."""
DEVICE = torch.device("cuda")


def rows(seed: int, count: int) -> Any:
    frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(count, COLUMNS))).add_prefix("x")
    return sdm.to_table(frame, dict.fromkeys(frame, "numerical"), DEVICE)


def serve(model: Any, requests: list[Any]) -> tuple[list[float], list[bytes]]:
    """Each time, in milliseconds, ends with the predictions on the host."""
    ms, predictions = [], []
    for request in requests:
        started = time.perf_counter()
        predictions.append(sdm.to_host(model.predict(request), 2).tobytes())
        ms.append(1000 * (time.perf_counter() - started))
    return ms, predictions


def show(label: str, ms: list[float], predictions: list[bytes], expected: list[bytes]) -> None:
    figures = [f"{each:.1f}" for each in (np.mean(ms), *np.percentile(ms, [50, 95, 99]))]
    same = "" if predictions is expected else "yes" if predictions == expected else "no"
    print(f"| {' | '.join([label, str(len(ms)), *figures, same])} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--compile", action="store_true", help="also time the model's compile()")
    options = parser.parse_args()
    if options.requests < MIN_REQUESTS:
        parser.error(
            f"give at least {MIN_REQUESTS} requests, so that some follow the last new size"
        )
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA device")
    sizes = np.random.default_rng(0).choice(SIZES, options.requests)
    requests = [rows(seed, size) for seed, size in enumerate(sizes, 1)]
    target = sdm.target_table(pd.Series(np.arange(TRAIN_ROWS) % 2), "classification", DEVICE)
    plain = sdm.build("KumoTabular", "classification", Weights("seeded", 0), DEVICE, size="small")
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, synthetic data, seeded weights"
    )
    print(f"| | requests | mean, ms | p50 | p95 | p99 | identical |\n|{'---|' * 7}")
    with torch.autocast("cuda", torch.float16):
        settings = {"num_estimators": 8, "estimator_batch_size": 8}
        plain.fit(rows(0, TRAIN_ROWS), target, generator=torch.Generator(DEVICE), **settings)
        model = copy.deepcopy(plain)
        handle = accelerate(model)
        for each in (plain, model):
            each.predict(rows(0, OTHER_ROWS))
        eager_ms, expected = serve(plain, requests)
        show("eager", eager_ms, expected, expected)
        last_new_size = np.unique(sizes, return_index=True)[1].max()
        show(
            "eager, once it has seen every size", eager_ms[last_new_size + 1 :], expected, expected
        )
        show("accelerated", *serve(model, requests), expected)
        handle.clear()
        started = time.perf_counter()
        handle.warm_up(rows(0, max(SIZES)), rows=SIZES)
        warm_up_s = time.perf_counter() - started
        show("accelerated, after warm_up", *serve(model, requests), expected)
        held = sum(cache.held_bytes for cache in handle.caches.values()) / 2**20
        closing = f"The warm-up took {warm_up_s:.1f} s, and its graphs hold {held:,.0f} MiB."
        try:
            if options.compile:
                plain.compile()
                show("compile(), first pass", *serve(plain, requests), expected)
                show("compile(), second pass", *serve(plain, requests), expected)
        except Exception as error:
            closing += f"\ncompile() does not run here: {first_line(error)}"
    print(f"\n{closing}\n{handle}")


if __name__ == "__main__":
    main()
