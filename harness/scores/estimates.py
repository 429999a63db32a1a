"""Estimates with t-intervals, and how they combine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

ALPHA = 0.05
LONE_SPLIT_NOISE = 2
"""A split with none like it is taken to be this much noisier than the others."""
_LENT_FREEDOM, _LENDERS = 3, 7


@dataclass(frozen=True)
class Estimate:
    value: float
    variance: float
    freedom: float
    """0 where one observation leaves the spread unknown."""

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        """Unbounded where the spread is unknown."""
        if not self.freedom:
            return -math.inf, math.inf
        reach = float(stdtrit(self.freedom, 1 - alpha / 2)) * math.sqrt(self.variance)
        return self.value - reach, self.value + reach


def of_sample(values: Sequence[float] | np.ndarray) -> Estimate:
    """The mean of independent observations."""
    count = len(values)
    spread = float(np.var(values, ddof=1)) if count > 1 else 0.0
    return Estimate(float(np.mean(values)), spread / count, count - 1)


def moderated(estimates: Sequence[Estimate], seconds: Sequence[float]) -> list[Estimate]:
    """Few splits tell little of a table's noise, and tables of about as many `seconds` tell more.

    As in Smyth's moderated t with a trend, but no variance is lowered. On a GPU, the host makes
    short splits scatter by up to 20%, where those of a second or more often agree within 1%.
    """
    known = sorted((n for n, each in enumerate(estimates) if each.freedom), key=seconds.__getitem__)
    lent, found = min(len(known) - 1, _LENT_FREEDOM), list(estimates)
    for rank, place in enumerate(known):
        start = max(min(rank - _LENDERS // 2, len(known) - _LENDERS), 0)
        usual = float(np.median([estimates[n].variance for n in known[start : start + _LENDERS]]))
        own = estimates[place]
        pooled = (own.freedom * own.variance + lent * usual) / (own.freedom + lent)
        found[place] = Estimate(own.value, max(own.variance, pooled), own.freedom + lent)
    return found


def _pooled(variances: Sequence[float], freedoms: Sequence[float]) -> tuple[float, float]:
    """A sum of variances, and its degrees of freedom by Welch and Satterthwaite."""
    total = sum(variances)
    doubt = sum(v**2 / freedom for v, freedom in zip(variances, freedoms, strict=True))
    return total, total**2 / doubt if doubt else sum(freedoms)


def mean(estimates: Sequence[Estimate]) -> Estimate:
    """For these very datasets: the interval covers each one's noise, not the choice of tables."""
    value = float(np.mean([estimate.value for estimate in estimates]))
    return weighted(value, estimates, np.full(len(estimates), 1 / len(estimates)))


def weighted(value: float, estimates: Sequence[Estimate], weights: np.ndarray) -> Estimate:
    known = [(w, each) for w, each in zip(weights, estimates, strict=True) if each.freedom]
    if not known:
        between = of_sample([estimate.value for estimate in estimates])  # All there is to go by.
        spread = between.variance * len(estimates)
        return Estimate(value, spread * float(weights @ weights), between.freedom)
    # A table with no spread of its own is taken to scatter as one split of the others does.
    unknown = sum(w**2 for w, each in zip(weights, estimates, strict=True) if not each.freedom)
    lent = unknown / len(known) * LONE_SPLIT_NOISE**2
    variances = [float((w**2 + lent * (e.freedom + 1)) * e.variance) for w, e in known]
    return Estimate(value, *_pooled(variances, [estimate.freedom for _, estimate in known]))
