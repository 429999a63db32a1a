"""Compares predictions bit for bit."""

from typing import Any

import numpy as np

from harness.store.records import Run, prediction_key


def difference(baseline: np.ndarray, candidate: np.ndarray) -> dict[str, Any] | None:
    """None for equal bits. `max_abs` is None where no distance can be given."""
    found: dict[str, Any] = {"values": baseline.size, "of": baseline.size, "max_abs": None}
    if baseline.shape != candidate.shape:
        return {**found, "note": f"shape {baseline.shape} against {candidate.shape}"}
    if not (np.isfinite(baseline).all() and np.isfinite(candidate).all()):
        return {**found, "note": "NaN or infinity"}
    distance = np.abs(baseline.astype(np.float64) - candidate.astype(np.float64))
    found["max_abs"] = float(distance.max(initial=0.0))
    if baseline.dtype != candidate.dtype:
        return {**found, "note": f"type {baseline.dtype} against {candidate.dtype}"}
    bits = f"u{baseline.itemsize}"
    found["values"] = int((baseline.view(bits) != candidate.view(bits)).sum())
    return found if found["values"] else None


def differences(run: Run) -> dict[str, list[dict[str, Any]]]:
    """Each candidate's splits that differ from the baseline's."""
    baseline = run.experiment.baseline
    found: dict[str, list[dict[str, Any]]] = {name: [] for name in run.experiment.candidates}
    for dataset in run.finished:
        stored = run.predictions(dataset.name)
        rows = run.results[dataset.name].rows
        hashes = {(r["variant"], r["repeat"], r["fold"]): r["prediction_sha256"] for r in rows}
        for split in dataset.splits:
            for name, differing in found.items():
                change = None
                if stored is not None:
                    change = difference(
                        *(stored[prediction_key(v, split.name)] for v in (baseline, name))
                    )
                elif len({hashes[v, split.repeat, split.fold] for v in (baseline, name)}) > 1:
                    change = {"values": None, "of": None, "max_abs": None, "note": "other hash"}
                if change is not None:
                    differing.append({**dataset.place(split), **change})
    return found
