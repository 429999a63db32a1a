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


def show(label: str, ms: list[float], same: str = "") -> None:
    figures = [f"{each:.1f}" for each in (np.mean(ms), *np.percentile(ms, [50, 95, 99]))]
    print(f"| {' | '.join([label, str(len(ms)), *figures, same])} |", flush=True)


def compare(label: str, model: Any, requests: list[Any], expected: list[bytes]) -> None:
    """cuDNN's attention for one query varies from call to call, so those requests count apart."""
    ms, found = serve(model, requests)
    same = np.array([own == other for own, other in zip(found, expected, strict=True)])
    is_one_row = np.array([len(each) == 1 for each in requests])
    counts = (f"{each.sum()} of {len(each)}" for each in (same[~is_one_row], same[is_one_row]))
    show(label, ms, "; ".join(counts))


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
    print("| | requests | mean, ms | p50 | p95 | p99 | identical: of several rows; of one |")
    print(f"|{'---|' * 7}")
    with torch.autocast("cuda", torch.float16):
        settings = {"num_estimators": 8, "estimator_batch_size": 8}
        plain.fit(rows(0, TRAIN_ROWS), target, generator=torch.Generator(DEVICE), **settings)
        model = copy.deepcopy(plain)
        handle = accelerate(model)
        for each in (plain, model):
            each.predict(rows(0, OTHER_ROWS))
        eager_ms, expected = serve(plain, requests)
        show("eager", eager_ms)
        last_new_size = np.unique(sizes, return_index=True)[1].max()
        show("eager, once it has seen every size", eager_ms[last_new_size + 1 :])
        ones = np.flatnonzero(sizes == 1)
        again = [requests[i] for i in ones], [expected[i] for i in ones]
        compare("eager again, on one row", plain, *again)
        compare("accelerated", model, requests, expected)
        handle.clear()
        started = time.perf_counter()
        handle.warm_up(rows(0, max(SIZES)), rows=SIZES)
        warm_up_s = time.perf_counter() - started
        compare("accelerated, after warm_up", model, requests, expected)
        held = sum(cache.held_bytes for cache in handle.caches.values()) / 2**20
        print(f"\nThe warm-up took {warm_up_s:.1f} s, and its graphs hold {held:,.0f} MiB.")
        print(handle)
        try:
            if options.compile:
                plain.compile()
                for label in ("compile(), first pass", "compile(), second pass"):
                    compare(label, plain, requests, expected)
        except Exception as error:
            print(f"compile() does not run here: {first_line(error)}")


if __name__ == "__main__":
    main()
