"""Makes repeated 3-fold splits, and checks a user's own."""

import numpy as np
import pandas as pd
from sklearn.model_selection import RepeatedKFold, RepeatedStratifiedKFold

from harness.dataset import FOLDS
from harness.errors import InputError
from harness.suites.listing import Folds

_SMALL_TABLE_ROWS = 2500  # TabArena's line between 10 repeats and 3.
_BAG_FOLDS = 8
_COLUMNS = ["repeat", "fold", "rowid"]


def make_folds(target: pd.Series, stratify: bool, repeats: int | None, seed: int) -> Folds:
    if stratify and (counts := target.value_counts()).min() < FOLDS:
        raise InputError(
            f"class {counts.idxmin()!r} has {counts.min()} row(s), fewer than the {FOLDS} folds. "
            "Remove it, merge it with another, or state problem_type as regression."
        )
    repeats = repeats or (10 if len(target) < _SMALL_TABLE_ROWS else 3)
    kind = RepeatedStratifiedKFold if stratify else RepeatedKFold
    splitter = kind(n_splits=FOLDS, n_repeats=repeats, random_state=seed)
    pairs = splitter.split(target, target.cat.codes if stratify else None)
    return {divmod(index, FOLDS): pair for index, pair in enumerate(pairs)}


def folds_from_test_rows(listed: pd.DataFrame, rows: int) -> Folds:
    listed = listed.rename(columns=lambda name: name.lower())
    if sorted(listed.columns) != sorted(_COLUMNS) or listed.empty:
        raise InputError(
            f"its splits file has the columns {', '.join(listed.columns)}. It needs just "
            f"{', '.join(_COLUMNS)}, with one line for each test row."
        )
    numbers = listed[_COLUMNS].apply(pd.to_numeric, errors="coerce").astype(float)
    if not (numbers % 1 == 0).all(axis=None) or (numbers[["repeat", "fold"]] < 0).any(axis=None):
        raise InputError("its splits file has an empty cell, or one that is no whole number >= 0.")
    outside = numbers.rowid[~numbers.rowid.between(0, rows - 1)]
    if len(outside):
        raise InputError(
            f"its splits name row {outside.iloc[0]:.0f}, out of range: count from 0 to {rows - 1}."
        )
    listed = numbers.astype(int)
    twice = listed[listed.duplicated(["repeat", "rowid"])]
    if len(twice):
        raise InputError(
            f"its splits overlap: row {twice.rowid.iloc[0]} is tested twice in repeat "
            f"{twice['repeat'].iloc[0]}. List each row once in a repeat."
        )
    folds = {}
    for repeat, tested in listed.sort_values("fold", kind="stable").groupby("repeat"):
        never = np.setdiff1d(np.arange(rows), tested.rowid)
        for fold in tested.fold.unique():
            # As OpenML lists them: fold by fold, in the file's order. Bags and ties depend on it.
            test, others = (tested.rowid[(tested.fold == fold) == each] for each in (True, False))
            folds[int(repeat), int(fold)] = np.concatenate([others, never]), test.to_numpy()
    return folds


def check_folds(folds: Folds, target: pd.Series, classification: bool, bagged: bool) -> None:
    for (repeat, fold), (train, test) in folds.items():
        where = f"repeat {repeat}, fold {fold}"
        if len(train) < 2:
            raise InputError(f"{where} leaves under 2 rows to train on. List only the test rows.")
        is_binary = classification and len(target.cat.categories) == 2
        counts = target.iloc[train].value_counts() if is_binary else pd.Series([len(train)])
        if bagged and counts.min() < _BAG_FOLDS:  # Each fold is scored, and ROC AUC needs both.
            what = f" of class {counts.idxmin()!r}" if is_binary else ""
            raise InputError(
                f"{where} trains on {counts.min()} row(s){what}, fewer than the bag's "
                f"{_BAG_FOLDS} folds. Add rows, or give protocol=outer."
            )
        if not classification:
            continue
        trained, tested = set(target.iloc[train].unique()), set(target.iloc[test].unique())
        if unseen := tested - trained:
            raise InputError(
                f"{where} tests class {unseen.pop()!r} but never trains on it. Stratify the splits."
            )
        if len(tested) < 2 and is_binary:
            raise InputError(
                f"{where} tests one class only, so has no ROC AUC. Stratify the splits."
            )
