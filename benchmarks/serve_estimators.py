"""Times `accelerate` on warm predictions of TabPFN and TabICL, with and without their caches."""

import argparse
import pkgutil
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness import accelerate
from harness.acceleration.base import Handle
from harness.spec import spec_of

WARM_UP_CALLS = 3


def take_turns(
    estimators: list[Any], queries: list[np.ndarray]
) -> tuple[list[float], list[list[bytes]]]:
    """Each one's median milliseconds, and its predictions."""
    seconds: list[list[float]] = [[] for _ in estimators]
    predictions: list[list[bytes]] = [[] for _ in estimators]
    for query in queries:
        for number, estimator in enumerate(estimators):
            started = time.perf_counter()
            predictions[number].append(estimator.predict_proba(query).tobytes())
            seconds[number].append(time.perf_counter() - started)
    return [1000 * float(np.median(each)) for each in seconds], predictions


def replayed_ms(handle: Handle) -> float:
    layouts = (each for cache in handle.caches.values() for each in cache.stats())
    return sum(each.replays * min(each.replay_ms, default=0) for each in layouts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["tabpfn", "tabicl"])
    parser.add_argument("--shape", nargs=3, type=int, default=[512, 256, 8], metavar="N")
    parser.add_argument("--calls", type=int, default=20)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA device")
    train, test, columns = options.shape
    random = np.random.default_rng(0)
    context = random.normal(size=(train, columns)), np.arange(train) % 2
    queries = [random.normal(size=(test, columns)) for _ in range(options.calls)]
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, synthetic data, seeded weights"
    )
    for name in options.models:
        engine = pkgutil.resolve_name(spec_of(name).engine)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / engine.seeded_file.format(task="classification")
            engine.write_seeded(path, "classification", {}, 0)
            for kv_cache in (False, True):
                arguments = {
                    "device": "cuda",
                    "n_estimators": 8,
                    **engine.arguments(path, kv_cache),
                }
                kind = engine.estimators["classification"]
                plain, estimator = (kind(**arguments).fit(*context) for _ in range(2))
                take_turns([plain], queries[:WARM_UP_CALLS])
                handle = accelerate(estimator, warn=False)
                handle.warm_up(queries[0], rows=[test])
                before_ms = replayed_ms(handle)
                (eager_ms, own_ms), (expected, found) = take_turns([plain, estimator], queries)
                graphs_ms = (replayed_ms(handle) - before_ms) / len(queries)
                print(
                    f"\n{name}, {kv_cache=}: {eager_ms:.1f} to {own_ms:.1f} ms, "
                    f"{graphs_ms:.1f} of them in replays, "
                    f"{eager_ms / own_ms:.2f}x, {'identical' if found == expected else 'DIFFERENT'}"
                    f"\n{handle}",
                    flush=True,
                )
                handle.remove()


if __name__ == "__main__":
    main()
