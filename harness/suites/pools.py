"""Reads `pool=FILE`: other methods' results by split, as TabArena writes them."""

from pathlib import Path

import numpy as np
import pandas as pd

from harness.dataset import FOLDS, SYNTHETIC_SUITES, Dataset
from harness.errors import InputError, tell
from harness.suites.catalog import catalog
from harness.suites.delimited import loosely
from harness.suites.tables import Spelling, read_table

_KEYS = ["method", "dataset", "fold"]
_ERROR, _TIME = "metric_error", "time_infer_s"
_OPTIONAL = ["metric", "imputed"]
MAX_METHODS = 2_000
"""Elo takes time and memory with their square."""


def read_given_pool(file: str, suite: str, datasets: list[Dataset]) -> pd.DataFrame:
    """As a run folder stores it. It is refused unless it has a split of these datasets."""
    if suite in SYNTHETIC_SUITES:
        raise InputError(
            f"suite={suite} is synthetic, so no pool holds its tables. Leave out pool=."
        )
    pool = read_table(Path(file).expanduser(), Spelling(), _ERROR, as_text=_KEYS[:2])
    try:
        pool = _checked(_same_tables(pool.rename(columns=loosely), datasets))
    except InputError as error:
        raise InputError(f"pool={file}: {error}") from None
    ours = {(d.name, FOLDS * s.repeat + s.fold) for d in datasets for s in d.splits}
    if ours.isdisjoint(zip(pool["dataset"], pool["fold"], strict=True)):
        theirs = ", ".join(pool["dataset"].unique()[:3])
        raise InputError(
            f"pool={file} has no split in common with this run. Its datasets are named like "
            f"{theirs}, and this run's like {datasets[0].name}. Give a pool of these tables."
        )
    return pool


def _same_tables(pool: pd.DataFrame, datasets: list[Dataset]) -> pd.DataFrame:
    """Two tables may share a name, as scikit-learn's diabetes and TabArena's do."""
    if "dataset" not in pool:
        return pool
    names, kinds = pool["dataset"].astype(str), pool.get("problem_type", pd.Series(dtype=str))
    stated = kinds.dropna().astype(str).groupby(names).first()
    others = {d.name: why for d in datasets if (why := _why_another(d, stated.get(d.name)))}
    said = [f"The pool's {name} {why}" for name, why in others.items() if (names == name).any()]
    if said and not names.isin({d.name for d in datasets} - others.keys()).any():
        raise InputError(f"{said[0]}. Give a pool of this run's own tables.")
    for each in said:
        tell(f"{each}, and is left out.")
    return pool[~names.isin(others)]


def _why_another(dataset: Dataset, problem_type: str | None) -> str | None:
    if problem_type not in (None, dataset.problem_type):
        return "is of another problem type than this run's"
    for entry in catalog():
        is_tabarenas = entry.name == dataset.name and problem_type in (None, entry.problem_type)
        shape = dataset.problem_type, dataset.rows, dataset.features
        if is_tabarenas and shape != (entry.problem_type, entry.rows, entry.features):
            return (
                f"is TabArena's table of {entry.rows:,} rows and {entry.features} features, "
                f"while this run's has {dataset.rows:,} and {dataset.features}"
            )
    return None


def _checked(pool: pd.DataFrame) -> pd.DataFrame:
    if lacking := [name for name in (*_KEYS, _ERROR) if name not in pool]:
        raise InputError(
            f"it has no column {', '.join(lacking)}. It needs method, dataset, fold (three to a "
            f"repeat) and {_ERROR}, as in TabArena's results_per_split.csv."
        )
    if pool["method"].nunique() > MAX_METHODS:
        raise InputError(f"it has over {MAX_METHODS:,} methods. Keep those that matter.")
    pool = pool.reindex(columns=[*_KEYS, _ERROR, _TIME, *pool.columns.intersection(_OPTIONAL)])
    if "imputed" in pool:
        pool["imputed"] = pool["imputed"].astype(str).str.lower().isin(["true", "1", "1.0", "yes"])
    for name in ("fold", _ERROR, _TIME):
        numbers = pd.to_numeric(pool[name], errors="coerce")
        wrong = pool[name].notna() & ~numbers.between(0, np.inf, inclusive="left")
        _refuse(pool, wrong | (numbers % 1 > 0) & (name == "fold"), f"has no valid {name}")
        pool[name] = numbers
    _refuse(pool, pool[_KEYS].isna().any(axis=1), "lacks a method, a dataset or a fold")
    _refuse(pool, pool.duplicated(_KEYS), "repeats an earlier one's method, dataset and fold")
    return pool.dropna(subset=_ERROR).astype({"method": str, "dataset": str, "fold": int})


def _refuse(pool: pd.DataFrame, wrong: pd.Series, why: str) -> None:
    if wrong.any():
        row = ", ".join(map(str, pool[wrong].iloc[0]))
        raise InputError(f"the row ({row}) {why}. Correct or remove it.")
