"""Speedups, their 95% intervals, and the word for each."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

_ONE_OF_A_KIND = {"capture", "guard failed"}
# A split with none like it is taken to be this much noisier than the noisiest group.
_LONE_SPLIT_NOISE = 2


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


def speedup(
    baseline: np.ndarray, candidate: np.ndarray, events: Sequence[tuple[str, str]]
) -> Estimate:
    """The ratio of mean times. `events` says how both variants answered each split.

    That a capture is slow and a replay quick is no noise: a rerun would show it again. Noise is
    how the paired ratio scatters among splits that were answered alike.
    """
    value = math.log(baseline.mean() / candidate.mean())
    ratios = np.log(baseline / candidate)
    weights = ((baseline / baseline.sum()) ** 2 + (candidate / candidate.sum()) ** 2) / 2
    alike = defaultdict(list)
    for position, pair in enumerate(events):
        alike[position if _ONE_OF_A_KIND.intersection(pair) else pair].append(position)
    groups = sorted((g for g in alike.values() if len(g) > 1), key=lambda g: -ratios[g].var(ddof=1))
    if not groups:
        return Estimate(value, 0.0, 0)
    parts = []
    for group in groups:
        scatter = (ratios[group] - ratios[group].mean()) ** 2 * len(group) / (len(group) - 1)
        parts.append(float(weights[group] @ scatter))
    lone_weight = sum(weights[group[0]] for group in alike.values() if len(group) == 1)
    parts[0] += float(lone_weight * _LONE_SPLIT_NOISE**2 * ratios[groups[0]].var(ddof=1))
    return Estimate(value, *_summed(parts, [len(group) - 1 for group in groups]))


def _summed(variances: Sequence[float], freedoms: Sequence[float]) -> tuple[float, float]:
    """A sum of variances, and its degrees of freedom by Welch and Satterthwaite."""
    total = sum(variances)
    doubt = sum(v**2 / freedom for v, freedom in zip(variances, freedoms, strict=True))
    return total, total**2 / doubt if doubt else sum(freedoms)


def geometric_mean(estimates: Sequence[Estimate]) -> Estimate:
    """For these very datasets: the interval covers timing noise, not the choice of tables."""
    count = len(estimates)
    value = sum(estimate.value for estimate in estimates) / count
    if not all(estimate.freedom for estimate in estimates):
        spread = float(np.var([e.value for e in estimates], ddof=1)) if count > 1 else 0.0
        return Estimate(value, spread / count, count - 1)  # All there is to go by.
    total, freedom = _summed([e.variance for e in estimates], [e.freedom for e in estimates])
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
