"""A candidate's speedups on one clock, over all replicates, and when these are enough."""

import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from harness.schema import AUTO
from harness.scores import estimates, speed
from harness.scores.estimates import ALPHA, Estimate
from harness.scores.speed import Speedup, Verdict
from harness.store.records import GraphEvent, LayoutState, SplitRecord
from harness.store.run import Run

Clock = Callable[[SplitRecord], float]

LOOKS = (4, 8, 16)
"""The counts at which `replicates=auto` asks whether the answer is clear."""
# Of the risk of a false verdict, the geometric mean of inference time gets this part.
_HEADLINE_SHARE = 0.6
_CLOCKS = 3
# Equal code has differed by nearly this between two processes on a CPU, and between two nodes.
_MACHINES_GAP = 1.25
# The most training rows of each. TabArena's `tiny`, `small` and `medium` end at these.
_SIZES = {"up to 2,000": 2_000, "2,001 to 10,000": 10_000, "10,001 to 100,000": 100_000}
_LARGEST = "over 100,000"


@dataclass
class Timing:
    geometric_mean: Speedup
    summed: Speedup
    """Of the time of all splits together, which the long tables decide."""
    datasets: dict[str, Speedup]


@dataclass
class Group:
    datasets: int
    geometric_mean: Speedup


def infer_s(row: SplitRecord) -> float:
    return row.time_infer_s


def train_s(row: SplitRecord) -> float:
    return row.time_train_s


def total_s(row: SplitRecord) -> float:
    return row.time_train_s + row.time_infer_s


def events(rows: list[SplitRecord]) -> list[str]:
    return [row.graph_event or GraphEvent.EAGER for row in rows]


def timing(run: Run, candidate: str, clock: Clock, risk: float | None = None) -> Timing | None:
    """None where something took no time. A `risk` takes the place of the run's own."""
    each = [_estimates(replicate, candidate, clock) for replicate in run.replicates]
    if not all(each):
        return None
    found, margin = each[0], run.experiment.gates.noise_margin
    if len(each) > 1:  # Now the gap between processes is in the interval, and needs no margin.
        samples = ([e.value for e in same] for same in zip(*each, strict=True))
        found, margin = list(map(estimates.of_sample, samples)), 0.0
    headline, other = (risk, risk) if risk else _risks(run)
    mean = speed.judge(found[0], margin, headline if clock is infer_s else other)
    summed, own = speed.judge(found[1], margin, other), found[2:]
    judged = own if run.further else estimates.moderated(own, _usual_seconds(run, clock))
    pairs = zip(own, judged, strict=True)
    tables = [speed.judge(each, margin, other, moderated) for each, moderated in pairs]
    bypassed = {
        dataset.name: _is_bypassed(run, dataset.name, candidate) for dataset in run.finished
    }
    on_host = any(w.device == "CPU" for each in run.all_results for w in each.workers.values())
    is_unsteady = not run.took_turns or (on_host and not run.further)
    return Timing(
        _qualified(mean, all(bypassed.values()), is_unsteady),
        _qualified(summed, all(bypassed.values()), is_unsteady),
        {n: _qualified(x, bypassed[n], is_unsteady) for n, x in zip(bypassed, tables, strict=True)},
    )


def by_size(run: Run, candidate: str) -> dict[str, Group]:
    """Empty unless the tables are of several sizes."""
    groups: dict[str, list[str]] = {size: [] for size in (*_SIZES, _LARGEST)}
    for dataset in run.finished:
        size = next((n for n, most in _SIZES.items() if dataset.train_rows <= most), _LARGEST)
        groups[size].append(dataset.name)
    found = {}
    for size, names in groups.items():
        if 0 < len(names) < len(run.finished):
            first, *further = (
                dataclasses.replace(each, results={name: each.results[name] for name in names})
                for each in run.replicates
            )
            part = dataclasses.replace(first, further=further)
            if timed := timing(part, candidate, infer_s, _risks(run)[1]):
                found[size] = Group(len(names), timed.geometric_mean)
    return found


def replicates_due(run: Run) -> int:
    """How many the run must have, as far as those that it has can tell."""
    wanted, budget_s = run.experiment.replicates, run.experiment.replicates_budget_s
    if wanted != AUTO:
        return int(wanted)
    have = len(run.replicates)
    if run.missing or have >= LOOKS[-1] or (have in LOOKS and _is_clear(run)):
        return have
    seconds, period = [*map(_seconds, run.replicates)], LOOKS[0]
    while len(seconds) < next_look(have):
        # One replicate pays for starting the workers of several, and that cost recurs.
        seconds.append(seconds[-period] if len(seconds) >= period else float(np.mean(seconds)))
    return max(have, int((np.cumsum(seconds) <= budget_s).sum()))


def next_look(have: int) -> int:
    return next((look for look in LOOKS if look > have), have)


def _is_clear(run: Run) -> bool:
    timings = (timing(run, name, infer_s) for name in run.experiment.candidates)
    return all(
        mean.verdict is not Verdict.UNCLEAR
        or (mean.within is not None and mean.within <= run.experiment.gates.resolution)
        for mean in (each.geometric_mean for each in timings if each)
    )


def _seconds(replicate: Run) -> float:
    by_slot: dict[str | None, float] = defaultdict(float)
    for result in replicate.results.values():
        by_slot[result.machine.slot] += result.startup_s + result.wall_s
    return max(by_slot.values(), default=0.0)


def _risks(run: Run) -> tuple[float, float]:
    """Of the headline verdict and of each other one, by Bonferroni: together they are `ALPHA`."""
    experiment = run.experiment
    looks = len(LOOKS) if experiment.replicates == AUTO else 1
    risk = ALPHA / looks / len(experiment.candidates)
    others = _CLOCKS * (len(run.finished) + 2) - 1
    return risk * _HEADLINE_SHARE, risk * (1 - _HEADLINE_SHARE) / others


def _estimates(run: Run, candidate: str, clock: Clock) -> list[Estimate]:
    """From one replicate: the geometric mean, the summed time, then each dataset."""
    tables, seconds = [], []
    for dataset in run.finished:
        theirs, own = run.sides(dataset.name, candidate)
        before, after = (np.array([clock(row) for row in rows]) for rows in (theirs, own))
        if not (before.all() and after.all()):
            return []
        pairs = list(zip(events(theirs), events(own), strict=True))
        tables.append(speed.speedup(before, after, pairs, *_sizes(theirs)))
        seconds.append(float(before.sum()))
    return [estimates.mean(tables), speed.summed(tables, seconds), *tables]


def _sizes(rows: list[SplitRecord]) -> list[list[Hashable]]:
    """By rows, and by columns too: those that a fold keeps show in the GPU's peak memory."""
    return [
        [(row.n_train, row.n_test) for row in rows],
        [(row.n_train, row.n_test, (row.peak_memory_bytes or 0) // 2**20) for row in rows],
    ]


def _usual_seconds(run: Run, clock: Clock) -> list[float]:
    """Of the baseline's splits, by dataset."""
    rows = (run.results[each.name].rows_of(run.experiment.baseline) for each in run.finished)
    return [statistics.median(map(clock, each)) for each in rows]


def _is_bypassed(run: Run, dataset: str, candidate: str) -> bool:
    graphs = run.results[dataset].graphs[candidate]
    is_fused = any(record.reason is None for record in graphs.fusion or ())
    return not is_fused and {layout.state for layout in graphs.layouts} == {LayoutState.BYPASSED}


def _qualified(found: Speedup, bypassed: bool, is_unsteady: bool) -> Speedup:
    if bypassed:
        return dataclasses.replace(found, verdict=None, within=None)
    is_small = 1 / _MACHINES_GAP < found.speedup < _MACHINES_GAP
    is_called = found.verdict is not Verdict.UNCLEAR
    return dataclasses.replace(found, tentative=is_unsteady and is_small and is_called)
