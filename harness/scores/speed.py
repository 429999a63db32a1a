"""Speedups, their 95% intervals, and the word for each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit


@dataclass(frozen=True)
class Estimate:
    """Of the logarithm of a speedup."""

    value: float
    variance: float
    freedom: float
    """0 where one split leaves the spread unknown."""

    def described(self, margin: float) -> dict[str, Any]:
        low = high = None
        verdict = "no clear change"
        if self.freedom:
            reach = float(stdtrit(self.freedom, 0.975)) * math.sqrt(self.variance)
            low, high = math.exp(self.value - reach), math.exp(self.value + reach)
            if low > 1 + margin:
                verdict = "faster"
            elif high < 1 / (1 + margin):
                verdict = "slower"
        return {"speedup": math.exp(self.value), "low": low, "high": high, "verdict": verdict}


def speedup(baseline: np.ndarray, candidate: np.ndarray) -> Estimate:
    """The ratio of mean times. Splits are paired, so what slows both leaves the interval alone."""
    count = len(baseline)
    influence = baseline / baseline.mean() - candidate / candidate.mean()
    variance = float(influence.var(ddof=1)) / count if count > 1 else 0.0
    return Estimate(math.log(baseline.mean() / candidate.mean()), variance, count - 1)


def geometric_mean(estimates: Sequence[Estimate]) -> Estimate:
    """For these very datasets: the interval covers timing noise, not the choice of tables."""
    count = len(estimates)
    value = sum(estimate.value for estimate in estimates) / count
    if not all(estimate.freedom for estimate in estimates):
        spread = float(np.var([e.value for e in estimates], ddof=1)) if count > 1 else 0.0
        return Estimate(value, spread / count, count - 1)  # All there is to go by.
    total = sum(estimate.variance for estimate in estimates)
    uncertainty = sum(estimate.variance**2 / estimate.freedom for estimate in estimates)
    freedom = total**2 / uncertainty if uncertainty else sum(e.freedom for e in estimates)
    return Estimate(value, total / count**2, freedom)


def phases(baseline: np.ndarray, candidate: np.ndarray, events: Sequence[str]) -> dict[str, Any]:
    """The first call, the last third's splits with no capture, and where captures were repaid."""
    count = len(baseline)
    steady = [i for i in range(max(count - max(count // 3, 1), 1), count) if events[i] != "capture"]
    break_even = None
    if "capture" in events:
        behind = np.flatnonzero(np.cumsum(baseline - candidate) < 0)
        ahead_from = max(behind[-1] + 1 if len(behind) else 0, events.index("capture") + 1)
        break_even = int(ahead_from) + 1 if ahead_from < count else None
    return {
        "first_call": float(baseline[0] / candidate[0]),
        "steady_state": float(baseline[steady].sum() / candidate[steady].sum()) if steady else None,
        "captured": "capture" in events,
        "break_even_split": break_even,
    }


def median_infer_s_per_1k(splits: pd.DataFrame, test_rows: pd.Series) -> float:
    """TabArena's: the mean over a dataset's splits, then the median over datasets."""
    mean_time = splits.groupby("dataset")["time_infer_s"].mean()
    return float((1000 * mean_time / test_rows[mean_time.index]).median())
