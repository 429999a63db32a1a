"""Times what `accelerate`'s caches add to calls of mid-size tables that no graph serves.

It is the host's time inside the caches, less that of the functions that they call.
"""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch

from graphcache import GraphCache
from harness import accelerate
from harness.engine import Weights
from harness.upstream import sdm

TABLES = {"coil2000": (9822, 80, 5), "heloc": (10459, 23, 0), "splice": (3190, 0, 60)}
"""Rows, then numerical and categorical columns."""
DEVICE, SPLITS = torch.device("cuda"), 9


class Meter:
    def __init__(self) -> None:
        self.seconds = 0.0

    def counting(self, function: Callable[..., Any], sign: int) -> Callable[..., Any]:
        def counted(*args: Any, **kwargs: Any) -> Any:
            started = time.perf_counter()
            try:
                return function(*args, **kwargs)
            finally:
                self.seconds += sign * (time.perf_counter() - started)

        return counted


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    model = sdm.build("KumoTabular", "classification", Weights("seeded", 0), DEVICE, size="small")
    handle, meter = accelerate(model, fused=False, warn=False), Meter()
    for name in ("__call__", "pass_through"):
        setattr(GraphCache, name, meter.counting(getattr(GraphCache, name), 1))
    for cache in handle.caches.values():
        cache._function = meter.counting(cache.__wrapped__, -1)
    print(f"{torch.cuda.get_device_name()}, synthetic data, seeded weights")
    for table, (rows, numbers, levels) in TABLES.items():
        random, spent = np.random.default_rng(0), defaultdict(list)
        frame = pd.DataFrame(random.normal(size=(rows, numbers))).add_prefix("x")
        for column in range(levels):
            frame[f"c{column}"] = pd.Categorical(random.integers(0, 4, rows))
        stypes, cut = sdm.infer_stypes(frame), 2 * rows // 3
        target = sdm.target_table(pd.Series(np.arange(cut) % 2), "classification", DEVICE)
        handle.clear()
        for split in range(SPLITS):
            context, query = (sdm.to_table(x, stypes, DEVICE) for x in (frame[:cut], frame[cut:]))
            generator = torch.Generator(DEVICE).manual_seed(0)
            handle.expect(SPLITS - split, rows)
            with torch.inference_mode(), torch.autocast("cuda", torch.float16):
                fitted = handle.fit_recipe(context, target, 8, generator)
                before, meter.seconds = _graph_work(handle), 0.0
                handle.predict_fitted(fitted, query, estimator_batch_size=8, generator=generator)
            torch.cuda.synchronize()
            spent[_graph_work(handle) == before].append(1000 * meter.seconds)
        if times := spent[True]:
            middle, most = statistics.median(times), max(times)
            print(f"{table}: {len(times)} predictions, median {middle:.2f} ms, most {most:.2f} ms")


def _graph_work(handle: Any) -> float:
    return sum(s.replays + s.capture_ms for part in handle.stats().values() for s in part)


if __name__ == "__main__":
    main()
