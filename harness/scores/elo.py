"""Elo, by bencheval, as TabArena computes it."""

import pandas as pd
from bencheval.elo_utils import EloHelper
from bencheval.evaluator import BenchmarkEvaluator

IN_POOL = "the variant"
_SPLIT = ["dataset", "repeat", "fold"]
_BOOTSTRAP_ROUNDS = 200
MIN_DATASETS = 2
"""On one, the methods stand in a strict order, and their ratings have no bounds."""
_MIN_DATASETS_TO_RESAMPLE = 4
"""With fewer, many a resample is of one dataset alone."""
_MAX_METHODS_TO_RESAMPLE = 100
"""A fit takes time with the square of the methods, and more would hardly move an interval."""


def leaderboard(results: pd.DataFrame, anchor: str | None) -> pd.DataFrame | None:
    """By method. `results` has method, dataset, repeat, fold and metric_error."""
    if results["dataset"].nunique() < MIN_DATASETS:
        return None
    evaluator = BenchmarkEvaluator(task_col="dataset", seed_column="split", columns_to_agg_extra=[])
    options = {"calibration_framework": anchor, "calibration_elo": anchor and 1000}
    return evaluator.leaderboard(
        _numbered(results), elo_kwargs=options | {"include_quantiles": False}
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
) -> pd.DataFrame | None:
    """One variant alone in the pool: beside its twin, a rounding error would part their Elo."""
    return leaderboard(_joined(own, pool, name), anchor)


def resampled(own: pd.DataFrame, pool: pd.DataFrame, anchor: str | None) -> pd.Series | None:
    """How far its Elo moves in each round of a bootstrap, which draws the same datasets for all."""
    if own["dataset"].nunique() < _MIN_DATASETS_TO_RESAMPLE:
        return None
    helper = EloHelper(task_col="dataset", split_col="split")
    results = _numbered(_joined(own, _thinned(pool, anchor), IN_POOL))
    whole = helper.compute_mle_elo_from_ranks(results, calibration_framework=anchor)
    rounds = helper.compute_elo_ratings_from_ranks(
        results,
        calibration_framework=anchor,
        BOOTSTRAP_ROUNDS=_BOOTSTRAP_ROUNDS,
        show_process=False,
    )
    return rounds[IN_POOL] - whole[IN_POOL]


def interval(value: float, moves: pd.Series) -> list[float]:
    """95%."""
    return [float(value + each) for each in moves.quantile([0.025, 0.975])]


def _thinned(pool: pd.DataFrame, anchor: str | None) -> pd.DataFrame:
    """Methods of every strength."""
    ranks = pool.groupby(_SPLIT)["metric_error"].rank().groupby(pool["method"]).mean()
    step = -(-len(ranks) // _MAX_METHODS_TO_RESAMPLE)
    return pool[pool["method"].isin([*ranks.sort_values(kind="stable").index[::step], anchor])]


def _joined(own: pd.DataFrame, pool: pd.DataFrame, name: str) -> pd.DataFrame:
    return pd.concat([pool, own.assign(method=name)], ignore_index=True)


def _numbered(results: pd.DataFrame) -> pd.DataFrame:
    split = results.groupby(["repeat", "fold"]).ngroup()
    return results[["method", "dataset", "metric_error"]].assign(split=split)
