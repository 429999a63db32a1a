"""Elo, by bencheval, as TabArena computes it."""

import pandas as pd
from bencheval.elo_utils import EloHelper
from bencheval.evaluator import BenchmarkEvaluator

IN_POOL = "the variant"
_SPLIT = ["dataset", "repeat", "fold"]
_BOOTSTRAP_ROUNDS = 200


def leaderboard(results: pd.DataFrame, anchor: str | None) -> pd.DataFrame:
    """By method. `results` has method, dataset, repeat, fold and metric_error."""
    evaluator = BenchmarkEvaluator(task_col="dataset", seed_column="split", columns_to_agg_extra=[])
    return evaluator.leaderboard(
        _numbered(results),
        elo_kwargs={
            "calibration_framework": anchor,
            "calibration_elo": anchor and 1000,
            "BOOTSTRAP_ROUNDS": _BOOTSTRAP_ROUNDS,
        },
    )


def pool_on(pool: pd.DataFrame, splits: pd.DataFrame) -> pd.DataFrame:
    """On those of these splits that most of the pool has, its methods that have them all."""
    found = on_splits(pool.dropna(subset="metric_error"), splits)
    methods = found.groupby(_SPLIT)["method"].transform("size")
    found = found[2 * methods > methods.max()]
    return found[found.groupby("method")["fold"].transform("size") == count_splits(found)]


def on_splits(results: pd.DataFrame, splits: pd.DataFrame) -> pd.DataFrame:
    return results.merge(splits[_SPLIT].drop_duplicates(), on=_SPLIT)


def count_splits(results: pd.DataFrame) -> int:
    return len(results[_SPLIT].drop_duplicates())


def leaderboard_with(
    own: pd.DataFrame, pool: pd.DataFrame, anchor: str | None, name: str
) -> pd.DataFrame:
    """One variant alone in the pool: beside its twin, a rounding error would part their Elo."""
    return leaderboard(_joined(own, pool, name), anchor)


def difference_interval(
    baseline: pd.DataFrame, candidate: pd.DataFrame, pool: pd.DataFrame, anchor: str | None
) -> tuple[float, float] | None:
    """95%, from a bootstrap that draws the same datasets for both. One dataset gives none."""
    if baseline["dataset"].nunique() < 2:
        return None
    helper = EloHelper(task_col="dataset", split_col="split")
    before, after = (
        helper.compute_elo_ratings_from_ranks(
            _numbered(_joined(own, pool, IN_POOL)),
            calibration_framework=anchor,
            BOOTSTRAP_ROUNDS=_BOOTSTRAP_ROUNDS,
            show_process=False,
        )[IN_POOL]
        for own in (baseline, candidate)
    )
    low, high = (after - before).quantile([0.025, 0.975])
    return low, high


def _joined(own: pd.DataFrame, pool: pd.DataFrame, name: str) -> pd.DataFrame:
    return pd.concat([pool, own.assign(method=name)], ignore_index=True)


def _numbered(results: pd.DataFrame) -> pd.DataFrame:
    split = results.groupby(["repeat", "fold"]).ngroup()
    return results[["method", "dataset", "metric_error"]].assign(split=split)
