"""Times what `accelerate`'s caches add to calls of mid-size tables that no graph serves.

It is the host's time inside the caches, less that of the functions that they call.
"""

import argparse
import contextlib
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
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
    """Each cache's own seconds. Those of a nested cache lie in its outer one's function."""

    def __init__(self, caches: dict[str, GraphCache]) -> None:
        self._caches = caches
        self._seconds: defaultdict[GraphCache, float] = defaultdict(float)
        for name in ("__call__", "pass_through"):
            setattr(GraphCache, name, self._counting(getattr(GraphCache, name), 1))
        for cache in caches.values():
            cache._function = self._counting(cache.__wrapped__, -1, cache)

    @contextlib.contextmanager
    def declined(self, spent: defaultdict[str, list[float]]) -> Iterator[None]:
        """Adds the ms of each cache that was called and did not replay, if none captured."""
        replays = {part: _replays(cache) for part, cache in self._caches.items()}
        capture_ms = self._capture_ms()
        self._seconds.clear()
        yield
        if self._capture_ms() != capture_ms:
            return
        for part, cache in self._caches.items():
            if cache in self._seconds and _replays(cache) == replays[part]:
                spent[part].append(1000 * self._seconds[cache])

    def _capture_ms(self) -> float:
        return math.fsum(x.capture_ms for cache in self._caches.values() for x in cache.stats())

    def _counting(
        self, function: Callable[..., Any], sign: int, cache: GraphCache | None = None
    ) -> Callable[..., Any]:
        def counted(*args: Any, **kwargs: Any) -> Any:
            started = time.perf_counter()
            try:
                return function(*args, **kwargs)
            finally:
                self._seconds[cache or args[0]] += sign * (time.perf_counter() - started)

        return counted


def _replays(cache: GraphCache) -> int:
    return sum(layout.replays for layout in cache.stats())


def run_splits(handle: Any, meter: Meter, table: str) -> dict[str, list[float]]:
    rows, numbers, levels = TABLES[table]
    random, spent = np.random.default_rng(0), defaultdict[str, list[float]](list)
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
        with torch.inference_mode(), torch.autocast(DEVICE.type, torch.float16):
            fitted = handle.fit_recipe(context, target, 8, generator)
            with meter.declined(spent):
                handle.predict_fitted(fitted, query, estimator_batch_size=8, generator=generator)
        torch.cuda.synchronize()
    return spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA device")
    model = sdm.build("KumoTabular", "classification", Weights("seeded", 0), DEVICE, size="small")
    handle = accelerate(model, fused=False, warn=False)
    meter = Meter(handle.caches)
    print(f"{torch.cuda.get_device_name()}, synthetic data, seeded weights; ms in each prediction")
    for table in TABLES:
        for part, times in run_splits(handle, meter, table).items():
            each = " ".join(f"{ms:.2f}" for ms in times)
            print(f"{table}, {part}: median {statistics.median(times):.2f}, of {each}")


if __name__ == "__main__":
    main()
