"""What a reader must know before trusting a run's figures."""

import itertools
from typing import Any

import pandas as pd

from harness.store.compatibility import loaded_weights
from harness.store.records import Run


def hardware(run: Run) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    for result in run.results.values():
        for worker in result.workers.values():
            machine = worker.get("machine", result.machine)
            entry = {"device": worker["device"], "cpu": machine["cpu"], "driver": machine["driver"]}
            entry["torch"] = worker.get("torch")
            if entry not in found:
                found.append(entry)
    return found


def warnings(run: Run, splits: pd.DataFrame) -> list[str]:
    found = [*run.warnings, *(w for result in run.results.values() for w in result.warnings)]
    if len(kinds := hardware(run)) > 1:
        named = "; ".join(", ".join(str(v) for v in kind.values() if v) for kind in kinds)
        found.append(f"Hardware differs between results, so times may not compare: {named}.")
    if run.results:
        found += _unequal_conditions(run, splits)
    variants = run.experiment.variants
    for a, b in itertools.combinations(variants, 2):
        same_source = variants[a]["source"]["code_sha256"] == variants[b]["source"]["code_sha256"]
        if same_source and all(
            variants[a].get(key) == variants[b].get(key) for key in ("graph", "graphcache_sha256")
        ):
            found.append(f"{a} and {b} run the same code, so any gap between them is noise.")
    return list(dict.fromkeys(found))


def _unequal_conditions(run: Run, splits: pd.DataFrame) -> list[str]:
    found = []
    baseline = loaded_weights(run.results.values(), run.experiment.baseline)
    for name in run.experiment.candidates:
        if loaded_weights(run.results.values(), name) != baseline:
            found.append(f"{name} holds other weight values than {run.experiment.baseline}.")
    if "estimator_batch_size" in splits:
        sizes = splits.astype({"estimator_batch_size": str})
        if (
            sizes.groupby(["dataset", "repeat", "fold"])["estimator_batch_size"].nunique() > 1
        ).any():
            found.append(
                "The variants chose different estimator batch sizes, which changes the bits. "
                "model.estimator_batch_size sets one for all."
            )
    if run.predictions(next(iter(run.results))) is None:
        found.append("This copy holds no predictions, so identity rests on their recorded hashes.")
    return found
