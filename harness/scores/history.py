"""A range of commits, each against one anchor: where something changed between two of them."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from harness.scores.accuracy import Verdict as Accuracy
from harness.scores.comparison import Comparison
from harness.scores.speed import Speedup, Verdict
from harness.store.run import Run

# Peak memory has no interval. It moves by a few per cent between processes on a CPU.
_MEMORY_STEP = 0.1
# A suspicion costs only a run, which then decides. So it is raised at this share of the range.
_SUSPICION = 0.6


@dataclass
class Ratio:
    """A commit's figure over the anchor's."""

    value: float = 1.0
    reach: float | None = 0.0
    """How far its logarithm may be off. None if that is not known."""


@dataclass
class Point:
    """One build. The defaults are the anchor's own."""

    infer: Ratio = field(default_factory=Ratio)
    fit: Ratio | None = field(default_factory=Ratio)
    memory: Ratio | None = field(default_factory=Ratio)
    error: Ratio = field(default_factory=Ratio)
    bits: str | None = ""
    """Equal for equal predictions, and empty for the anchor's. None if the anchor's own vary."""


def point_of(run: Run, found: Comparison) -> Point:
    candidate, memory = run.experiment.candidates[0], list(found.memory_ratios.values())
    hashes = [r.prediction_sha256 for d in run.finished for r in run.sides(d.name, candidate)[1]]
    bits = "" if found.all_identical else hashlib.sha256(repr(hashes).encode()).hexdigest()
    if others := [way for way, coverage in found.other_ways.items() if coverage.differences]:
        bits += repr([found.other_ways[way].differences for way in others])
    error = Ratio()
    if found.accuracy:
        mean = found.accuracy.mean
        error = Ratio(1 + mean.change, None if mean.most is None else mean.most - mean.change)
    return Point(
        infer=_ratio(found.geometric_mean),
        fit=_ratio(found.train.geometric_mean) if found.train else None,
        memory=Ratio(float(np.exp(np.log(memory).mean())), _MEMORY_STEP) if memory else None,
        error=error,
        bits=None if found.baseline_varies else bits,
    )


def may_differ(before: Point, after: Point) -> bool:
    pairs = [(getattr(before, name), getattr(after, name)) for name in ("infer", "fit", "memory")]
    if None in (before.bits, after.bits):
        pairs.append((before.error, after.error))
    elif before.bits != after.bits:
        return True
    return any(_are_apart(*pair) for pair in pairs if all(pair))


def changes(found: Comparison) -> Iterator[str]:
    """What a run of two neighbouring builds, in turns, shows to have changed."""
    for clock, timing in (("inference", found.infer), ("fit", found.train)):
        if timing and (mean := timing.geometric_mean).verdict in (Verdict.FASTER, Verdict.SLOWER):
            yield f"{mean.verdict}: {clock} time {1 / mean.speedup - 1:+.1%}"
    if ratios := list(found.memory_ratios.values()):
        ratio = float(np.exp(np.log(ratios).mean()))
        if abs(math.log(ratio)) > _MEMORY_STEP:
            yield f"peak memory {ratio - 1:+.1%}"
    error = found.accuracy.mean if found.accuracy and found.accuracy.mean.verdict else None
    if found.baseline_varies:
        if error and error.verdict is not Accuracy.UNCLEAR:
            yield f"{error.verdict}: error {error.change:+.2%}"
    elif found.differences:
        by = f", error {error.change:+.2%}" if error else ""
        yield f"predictions change on {len(found.differences)} of {found.splits} splits{by}"
    elif ways := [way for way, coverage in found.other_ways.items() if coverage.differences]:
        yield f"predictions change in {' and '.join(ways)}"


def _ratio(speedup: Speedup) -> Ratio:
    reach = None if speedup.most is None else math.log(speedup.most / speedup.speedup)
    return Ratio(1 / speedup.speedup, reach)


def _are_apart(before: Ratio, after: Ratio) -> bool:
    if before.reach is None or after.reach is None or min(before.value, after.value) <= 0:
        return False
    gap = abs(math.log(after.value / before.value))
    return gap > _SUSPICION * math.hypot(before.reach, after.reach)
