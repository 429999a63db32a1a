"""What passes into and out of a module's call, and where two series of those begin to differ."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Probe:
    module: str
    caller: str
    """The module whose code called it, or nothing."""
    is_output: bool
    sha256: str
    sample: np.ndarray
    """Evenly spaced values."""


@dataclass(frozen=True)
class Step:
    module: str
    call: int
    relative: float | None
    """The distance over the baseline's norm, on the sample. None for another shape."""


@dataclass(frozen=True)
class Divergence:
    outputs: int
    """That both sides gave, and that the baseline repeats."""
    unsteady: int
    """That the baseline does not repeat."""
    unmatched: int
    """That only one side gave."""
    steps: list[Step]
    """The outputs that differ, in the order in which they were finished."""
    caller: str | None
    """Whose own code gave a module other inputs, if that came before the first of those."""


def divergence(baseline: list[Probe], again: list[Probe], candidate: list[Probe]) -> Divergence:
    theirs, repeated, own = map(_by_call, (baseline, again, candidate))
    steady = {k: x for k, x in theirs.items() if k in repeated and repeated[k].sha256 == x.sha256}
    shared = [key for key in steady if key in own]
    differing = [key for key in shared if own[key].sha256 != theirs[key].sha256]
    first = theirs[differing[0]] if differing else None
    return Divergence(
        outputs=sum(theirs[key].is_output for key in shared),
        unsteady=sum(theirs[key].is_output for key in theirs.keys() - steady.keys()),
        unmatched=sum(key[1] for key in theirs.keys() ^ own.keys()),
        steps=[Step(k[0], k[2], _relative(theirs[k], own[k])) for k in differing if k[1]],
        caller=first.caller if first and not first.is_output else None,
    )


def _by_call(probes: list[Probe]) -> dict[tuple[str, bool, int], Probe]:
    found, calls = {}, Counter[tuple[str, bool]]()
    for probe in probes:
        calls[key := (probe.module, probe.is_output)] += 1
        found[*key, calls[key]] = probe
    return found


def _relative(theirs: Probe, own: Probe) -> float | None:
    if theirs.sample.shape != own.sample.shape:
        return None
    known = np.isfinite(theirs.sample)
    gap = float(np.linalg.norm(own.sample[known] - theirs.sample[known]))
    return (
        gap / (float(np.linalg.norm(theirs.sample[known])) or 1) if math.isfinite(gap) else math.inf
    )
