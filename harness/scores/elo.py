"""Elo, by bencheval, as TabArena computes it."""

import pandas as pd
from bencheval.evaluator import BenchmarkEvaluator

_SPLIT = ["dataset", "repeat", "fold"]
_BOOTSTRAP_ROUNDS = 200


def leaderboard(results: pd.DataFrame, anchor: str) -> pd.DataFrame:
    """By method. `results` has method, dataset, repeat, fold and metric_error."""
    numbered = results.assign(split=results.groupby(["repeat", "fold"]).ngroup())
    evaluator = BenchmarkEvaluator(task_col="dataset", seed_column="split", columns_to_agg_extra=[])
    return evaluator.leaderboard(
        numbered[["method", "dataset", "split", "metric_error"]],
        include_winrate=False,
        include_improvability=False,
        elo_kwargs={
            "calibration_framework": anchor,
            "calibration_elo": 1000,
            "BOOTSTRAP_ROUNDS": _BOOTSTRAP_ROUNDS,
        },
    )


def pool_on(pool: pd.DataFrame, splits: pd.DataFrame) -> pd.DataFrame:
    """The pool's results on these splits, for the methods that have them all."""
    wanted = splits[_SPLIT].drop_duplicates()
    found = pool.dropna(subset="metric_error").merge(wanted, on=_SPLIT)
    return found[found.groupby("method")["fold"].transform("size") == len(wanted)]


def leaderboard_with(own: pd.DataFrame, pool: pd.DataFrame, anchor: str, name: str) -> pd.DataFrame:
    """One variant alone in the pool: beside its twin, a rounding error would part their Elo."""
    return leaderboard(pd.concat([pool, own.assign(method=name)], ignore_index=True), anchor)
