"""Compares predictions bit for bit."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from harness.config import Gates, Inference
from harness.store.records import prediction_key
from harness.store.run import Run
from harness.store.schema import optional


@dataclass(kw_only=True)
class Difference:
    dataset: str = ""
    repeat: int = 0
    fold: int = 0
    values: int | None = None
    of: int | None = None
    max_abs: float | None = None
    """None where no distance can be given."""
    note: str | None = optional()
    tolerated: bool = False
    """Whether every value is within the run's tolerances."""


@dataclass
class WayCoverage:
    """What the untimed check of one way to predict found."""

    tables: int = 0
    """That the baseline could predict."""
    differences: list[Difference] = field(default_factory=list)
    baseline_error: str | None = optional()


def difference(
    baseline: np.ndarray, candidate: np.ndarray, gates: Gates | None = None, **place: Any
) -> Difference | None:
    """None for equal bits."""
    found = Difference(**place, values=baseline.size, of=baseline.size)
    if baseline.shape != candidate.shape:
        found.note = f"shape {baseline.shape} against {candidate.shape}"
    elif not (np.isfinite(baseline).all() and np.isfinite(candidate).all()):
        found.note = "NaN or infinity"
    else:
        distance = np.abs(baseline.astype(np.float64) - candidate.astype(np.float64))
        found.max_abs = float(distance.max(initial=0.0))
        if gates and gates.has_tolerance:
            allowed = gates.tolerance + gates.relative_tolerance * np.abs(baseline, dtype=float)
            found.tolerated = bool((distance <= allowed).all())
        if baseline.dtype != candidate.dtype:
            found.note = f"type {baseline.dtype} against {candidate.dtype}"
        else:
            bits = f"u{baseline.itemsize}"
            found.values = int((baseline.view(bits) != candidate.view(bits)).sum())
    return found if found.values or found.note else None


def differences(run: Run) -> dict[str, list[Difference]]:
    """Each candidate's splits that differ from the baseline's, in whichever replicate."""
    found: dict[str, dict[tuple[str, int, int], Difference]] = {
        name: {} for name in run.experiment.candidates
    }
    for replicate in run.replicates:
        for name, change in _differences(replicate):
            place = change.dataset, change.repeat, change.fold
            if place not in found[name] or found[name][place].tolerated:
                found[name][place] = change
    return {name: list(changes.values()) for name, changes in found.items()}


def _differences(run: Run) -> Iterator[tuple[str, Difference]]:
    baseline = run.experiment.baseline
    for dataset in run.finished:
        stored = run.predictions(dataset.name)
        rows = run.results[dataset.name].rows
        hashes = {(row.variant, row.repeat, row.fold): row.prediction_sha256 for row in rows}
        for split, name in itertools.product(dataset.splits, run.experiment.candidates):
            if stored is not None:
                theirs, own = (stored[prediction_key(v, split.name)] for v in (baseline, name))
                if change := difference(theirs, own, run.experiment.gates, **dataset.place(split)):
                    yield name, change
            elif len({hashes[v, split.repeat, split.fold] for v in (baseline, name)}) > 1:
                yield name, Difference(**dataset.place(split), note="other hash")


def way_coverage(run: Run, candidate: str) -> dict[Inference, WayCoverage]:
    checks = {(check.variant, check.inference, check.table): check for check in run.way_checks}
    found: dict[Inference, WayCoverage] = {}
    for (variant, way, table), theirs in checks.items():
        own = checks.get((candidate, way, table))
        if variant != run.experiment.baseline or own is None:
            continue
        coverage = found.setdefault(way, WayCoverage())
        if theirs.error:
            coverage.baseline_error = theirs.error
            continue
        coverage.tables += 1
        if own.error:
            coverage.differences.append(Difference(dataset=table, note=own.error))
            continue
        before, after = (np.array(check.predictions) for check in (theirs, own))
        if change := difference(before, after, run.experiment.gates, dataset=table):
            coverage.differences.append(change)
    return found
