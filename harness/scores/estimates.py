"""Estimates with t-intervals, and how they combine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

ALPHA = 0.05
LONE_SPLIT_NOISE = 2
"""A split with none like it is taken to be this much noisier than the others."""
_LENT_FREEDOM = 3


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


def moderated(estimates: Sequence[Estimate]) -> list[Estimate]:
    """Few splits tell little of a table's noise, and the other tables' tells something of it.

    As in Smyth's moderated t, but no variance is lowered.
    """
    known = [each.variance for each in estimates if each.freedom]
    lent = min(len(known) - 1, _LENT_FREEDOM)
    usual = float(np.median(known)) if known else 0.0

    def with_lent(own: Estimate) -> Estimate:
        freedom = own.freedom + lent
        pooled = (own.freedom * own.variance + lent * usual) / freedom
        return Estimate(own.value, max(own.variance, pooled), freedom)

    return [with_lent(each) if each.freedom else each for each in estimates]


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
