"""The OpenML client, always pointed at a scratch cache."""

import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import openml
import pandas as pd

Loaded = tuple[pd.DataFrame, pd.Series, str, dict[tuple[int, int], tuple[np.ndarray, np.ndarray]]]


def fetch_task(task_id: int, server: str, root: str, arff: bool) -> None:
    for leftover in Path(root).iterdir():  # An earlier attempt may have been cut short.
        shutil.rmtree(leftover)
    load_task(task_id, server, Path(root), None, arff)  # Reading it all proves that it is whole.


def load_task(
    task_id: int, server: str, root: Path, repeats: int | None, arff: bool = False
) -> Loaded:
    """The features, the target, the problem type, and the rows of the first `repeats`."""
    openml.config.server = server
    openml.config.set_root_cache_directory(root)
    openml.config.set_retry_policy("human", 1)
    # With only the ARFF file in the cache, the client would go online for the Parquet one.
    only_arff = any(root.rglob("dataset.arff")) and not any(root.rglob("*.pq"))
    os.environ["OPENML_SKIP_PARQUET"] = str(arff or only_arff)
    task: Any = openml.tasks.get_task(
        task_id, download_splits=True, download_data=True, download_features_meta_data=True
    )
    features, target, _, _ = task.get_dataset().get_data(task.target_name)
    listed_repeats, listed_folds, _ = task.get_split_dimensions()
    folds = {
        (repeat, fold): task.get_train_test_split_indices(fold=fold, repeat=repeat)
        for repeat in range(repeats or listed_repeats)
        for fold in range(listed_folds)
    }
    stated = task.estimation_procedure["parameters"]
    promised = int(stated.get("number_repeats") or 1) * int(stated.get("number_folds") or 1)
    short = any(len(train) + len(test) != len(target) for train, test in folds.values())
    if short or listed_repeats * listed_folds < promised:
        raise ValueError(f"the splits file of task {task_id} is cut short")
    if task.task_type_id.name == "SUPERVISED_REGRESSION":
        return features, target, "regression", folds
    return features, target, "binary" if target.nunique() == 2 else "multiclass", folds
