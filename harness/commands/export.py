"""`harness export`: a run as TabArena's own raw results."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from harness import disk
from harness.commands.results import Result
from harness.dataset import FOLDS, SYNTHETIC_SUITES, TARGET, Dataset
from harness.errors import InputError, tell
from harness.plurals import counted
from harness.reporting.wording import model_name
from harness.schema import Protocol, WeightsKind
from harness.store.folder import RunFolder
from harness.store.loading import load_run
from harness.store.records import Predictions, SplitRecord, prediction_key
from harness.store.run import Run


def export(
    path: Path, out: Path, variants: list[str], name: str | None, seeded: bool, synthetic: bool
) -> Result:
    """`seeded` and `synthetic` let results of that kind through."""
    folder = RunFolder(path)
    run = load_run(folder)
    experiment = run.experiment
    variants = variants or list(experiment.variants)
    for unknown in set(variants) - set(experiment.variants):
        raise InputError(
            f"{path} has no variant {unknown}. It has {', '.join(experiment.variants)}."
        )
    if disk.is_taken(out):
        raise InputError(f"{out} already exists. Choose a new folder for the export.")
    _check(run, path, variants, seeded, synthetic)
    with disk.new_folder(out) as root:
        for dataset in run.finished:
            arrays = _arrays(folder, dataset) if experiment.protocol is Protocol.BAGGED else None
            for variant in variants:
                method = name or model_name(experiment.model_of(variant))
                method = re.sub(r"[^\w-]+", "-", method + f"-{variant}" * (len(variants) > 1))
                for row in run.results[dataset.name].rows_of(variant):
                    result = _result(row, dataset, method, arrays)
                    result["method_metadata"] = _metadata(run, variant, method)
                    place = result["framework"], str(dataset.task_id), f"{row.repeat}_{row.fold}"
                    disk.write_bytes(
                        root.joinpath("data", *place, "results.pkl"), pickle.dumps(result, 4)
                    )
    if experiment.data != "official":
        tell(f"Warning: these results are on {experiment.data} data, not on TabArena's own files.")
    if experiment.protocol is not Protocol.BAGGED:
        tell(
            "Warning: the leaderboard's entries are bagged, and these are not. See protocol=bagged."
        )
    splits = counted(sum(len(dataset.splits) for dataset in run.finished), "split")
    return Result(f"Wrote {splits} of {', '.join(variants)} into {out / 'data'}.\n", folder=out)


def _check(run: Run, path: Path, variants: list[str], seeded: bool, synthetic: bool) -> None:
    experiment = run.experiment
    if experiment.has_requests:
        raise InputError(f"{path} timed requests, and not TabArena's splits. Export another run.")
    if run.missing or not run.results:
        raise InputError(f"{path} lacks {', '.join(run.missing) or 'results'}. Resume it first.")
    if not seeded and any(experiment.weights_of(v).kind is WeightsKind.SEEDED for v in variants):
        raise InputError(
            "Seeded weights' errors say nothing. Add --allow-seeded to export them anyway."
        )
    if not synthetic and (experiment.suite in SYNTHETIC_SUITES or experiment.data == "synthetic"):
        raise InputError(
            "Synthetic data would pass for TabArena's. Add --allow-synthetic to export it anyway."
        )
    if any(dataset.classes is None for dataset in run.finished):
        raise InputError(
            f"{path} is of an older format, which did not record task ids or classes. "
            f"Run its command again with out={path} to add them, or time it afresh."
        )
    if unknown := [dataset.name for dataset in run.finished if dataset.task_id is None]:
        raise InputError(
            f"There is no task id for {', '.join(unknown)}: TabArena has no table of that name, "
            "problem type and number of rows. Export a run of its tables."
        )
    for dataset in run.finished:
        if any(split.fold >= FOLDS for split in dataset.splits):
            raise InputError(
                f"{dataset.name} has over three folds to a repeat, unlike TabArena's tasks."
            )


def _arrays(folder: RunFolder, dataset: Dataset) -> Predictions:
    if (arrays := folder.arrays("artifacts", dataset.name)) is None:
        raise InputError(
            f"{folder.file('artifacts', dataset.name)} is damaged or gone, and with it the "
            "out-of-fold predictions and the order of the classes. Restore it, or time it afresh."
        )
    return arrays


def _result(
    row: SplitRecord, dataset: Dataset, method: str, arrays: Predictions | None
) -> dict[str, Any]:
    place = {"repeat": row.repeat, "fold": row.fold, "split_idx": FOLDS * row.repeat + row.fold}
    result: dict[str, Any] = {
        "framework": method,
        "problem_type": dataset.problem_type,
        **{
            key: getattr(row, key)
            for key in ("metric", "metric_error", "time_train_s", "time_infer_s")
        },
        "task_metadata": {"tid": dataset.task_id, "name": dataset.name, "sample": 0, **place},
        "simulation_artifacts": None,
    }
    if arrays is None:
        return result
    prefix = f"{prediction_key(row.variant, row.split)}."
    own = {key.removeprefix(prefix): each for key, each in arrays.items() if key.startswith(prefix)}
    return result | {
        "framework": f"{method}_c1_BAG_L1",  # TabArena's name for a bagged default config.
        "metric_error_val": row.metric_error_val,
        "simulation_artifacts": _simulation_artifacts(own),
    }


def _metadata(run: Run, variant: str, method: str) -> dict[str, Any]:
    model = run.experiment.model_of(variant)
    on_gpu = run.experiment.on_gpu and any(
        result.workers[variant].device != "CPU" for result in run.results.values()
    )
    return {
        "model_type": method,
        "name_prefix": method,
        "model_hyperparameters": model.keys | (model.params or {}),
        "num_gpus": int(on_gpu),
    }


def _simulation_artifacts(arrays: Predictions) -> dict[str, Any]:
    found: dict[str, Any] = {"label": TARGET, **arrays}
    classes = arrays["ordered_class_labels"].tolist() if "ordered_class_labels" in arrays else None
    found["ordered_class_labels"] = classes
    found["ordered_class_labels_transformed"] = classes and list(range(len(classes)))
    found["num_classes"] = classes and len(classes)
    if "child_of_val" in arrays:
        children, child_of = list(found.pop("pred_test_per_child")), found.pop("child_of_val")
        rows = [np.flatnonzero(child_of == child) for child in range(len(children))]
        found["bag_info"] = {"pred_test_per_child": children, "val_idx_per_child": rows}
    return found
