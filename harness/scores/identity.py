"""Compares predictions bit for bit."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from harness.schema import Gates
from harness.store.records import NOISE_ORDER, DatasetResult, Predictions, WayCheck, prediction_key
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
    baseline_varies: bool = False
    """Whether the baseline differs from itself by as much, so that the bits prove nothing."""

    @property
    def gravity(self) -> tuple[bool, bool]:
        return not self.tolerated and not self.baseline_varies, not self.tolerated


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
    """Each candidate's splits that differ from the baseline's, in whatever the folder holds."""
    found: dict[str, dict[tuple[str, int, int], Difference]] = {
        name: {} for name in run.experiment.candidates
    }
    excused = excused_gaps(run)
    for witness in run.witnesses:
        for result in witness.results.values():
            stored = witness.predictions(result.name) if result.rows else None
            for name, change in _differences(result, stored, run):
                place = change.dataset, change.repeat, change.fold
                if result.name in excused and not result.baseline_repeats:
                    change.baseline_varies = _is_within(change, excused[result.name], result, name)
                if place not in found[name] or change.gravity > found[name][place].gravity:
                    found[name][place] = change
    return {name: list(changes.values()) for name, changes in found.items()}


def excused_gaps(run: Run) -> dict[str, float | None]:
    """By each dataset on which the baseline varies. None in a folder that did not measure it."""
    found: dict[str, list[float]] = {}
    for result in run.stored_results:
        if result.baseline_repeats is False:
            gaps = found.setdefault(result.name, [])
            gaps += [] if result.baseline_gap is None else [NOISE_ORDER * result.baseline_gap]
    return {name: max(gaps, default=None) for name, gaps in found.items()}


def _is_within(change: Difference, most: float | None, result: DatasetResult, name: str) -> bool:
    is_hash_alone = change.values is None
    gap = (result.gaps or {}).get(name) if is_hash_alone else change.max_abs
    if most is None:
        return is_hash_alone or gap is not None
    return gap is not None and gap <= most


def _differences(
    result: DatasetResult, stored: Predictions | None, run: Run
) -> Iterator[tuple[str, Difference]]:
    baseline = run.experiment.baseline
    hashes = {(row.repeat, row.fold): row.prediction_sha256 for row in result.rows_of(baseline)}
    for row in result.rows:
        if row.variant == baseline or (row.repeat, row.fold) not in hashes:
            continue
        place: dict[str, Any] = {"dataset": row.dataset, "repeat": row.repeat, "fold": row.fold}
        change = None
        if stored is not None:
            theirs, own = (stored[prediction_key(v, row.split)] for v in (baseline, row.variant))
            change = difference(theirs, own, run.experiment.gates, **place)
        if change is None and row.prediction_sha256 != hashes[row.repeat, row.fold]:
            change = Difference(**place, note="other hash")
        if change:
            yield row.variant, change


def way_coverage(run: Run, candidate: str) -> dict[str, WayCoverage]:
    """Of several launches' checks, the one that found most."""
    found: dict[str, WayCoverage] = {}
    for checks in run.way_checks:
        for way, coverage in _coverage(checks, run, candidate).items():
            rivals = found.get(way, coverage), coverage
            found[way] = max(rivals, key=lambda c: sorted(d.gravity for d in c.differences)[::-1])
    return found


def _coverage(made: list[WayCheck], run: Run, candidate: str) -> dict[str, WayCoverage]:
    checks = {(check.variant, check.inference, check.table): check for check in made}
    found: dict[str, WayCoverage] = {}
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
