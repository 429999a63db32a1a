"""Run folders of any size, with invented times, to try reports on."""

import numpy as np

from harness.dataset import Dataset, Split
from harness.schema import Gates, WeightsKind
from harness.store.experiment import (
    Experiment,
    ModelRecord,
    PoolKind,
    SourceRecord,
    VariantRecord,
    WeightsRecord,
)
from harness.store.folder import RunFolder
from harness.store.records import (
    DatasetResult,
    GraphsRecord,
    Machine,
    References,
    SplitRecord,
    WorkerRecord,
    prediction_sha256,
)
from harness.store.run import Run
from harness.store.schema import from_json, to_json

MODES = ("none", "network", "full", "full")
MODEL = {
    "size": "small",
    "num_estimators": 8,
    "precision": "fp16",
    "name": "kumo",
    "title": "KumoTabular",
    "engine": "made.Up",
    "inference": "fitted_recipe",
}


def made_up_run(path, names, candidates=1, splits=9):
    random, folder = np.random.default_rng(0), RunFolder(path)
    variants = {
        name: {"graph": mode, "source": {"label": "made up", "commit": None, "code_sha256": name}}
        for name, mode in zip(
            ("eager", "graph", "graph_full", "branch")[: candidates + 1], MODES, strict=False
        )
    }
    datasets = []
    for name in names:
        rows = int(10 ** random.uniform(2.8, 5))
        parts = tuple(Split(*divmod(i, 3), rows - rows // 3, rows // 3) for i in range(splits))
        datasets.append(Dataset(name, "binary", rows, 12, parts, "0" * 64))
    weights = {"kind": "seeded", "seed": 0, "sha256": {}}
    fields = {
        "suite": "files",
        "data": "made-up",
        "pool": "references",
        "model": MODEL,
        "gates": {},
    }
    fields |= {"weights": weights, "variants": variants, "datasets": to_json(datasets)}
    folder.save_experiment(from_json(Experiment, fields))
    for dataset in datasets:
        _add_dataset(folder, dataset, list(variants), random)
    return folder


def _add_dataset(folder, dataset, variants, random):
    rows, predictions, graphs, references = [], {}, {}, []
    device_s = dataset.rows / 40_000
    for gain, variant in enumerate(variants):
        replay_s = device_s + 0.15 / (1 + gain**2)
        layout = {
            "part": "network",
            "layout": "float32[8]",
            "state": "kept" if device_s < 0.5 else "dropped",
            "reason": "made up",
        }
        layout |= {
            "calls": 9,
            "replays": 7,
            "guard_failures": 0,
            "capture_ms": 40,
            "pool_bytes": dataset.rows * 10**5,
        }
        layout |= {"eager_ms": 1000 * (device_s + 0.15), "replay_ms": 1000 * replay_s}
        graphs[variant] = {"layouts": [layout] if gain else [], "held_bytes": 0}
        for index, split in enumerate(dataset.splits):
            event = "eager" if not gain or index < 2 else "capture" if index == 2 else "replay"
            seconds = {"eager": device_s + 0.15, "capture": device_s + 0.25, "replay": replay_s}[
                event
            ]
            predictions[f"{variant}.{split.name}"] = values = (
                np.arange(split.n_test, dtype=np.float32) + index
            )
            place = {"dataset": dataset.name, "repeat": split.repeat, "fold": split.fold}
            times = {"time_train_s": 0.01, "time_infer_s": seconds * random.lognormal(0, 0.02)}
            rows.append(
                {"variant": variant, **place, "metric": "roc_auc", "metric_error": 0.4, **times}
            )
            rows[-1] |= {
                "n_test": split.n_test,
                "prediction_sha256": prediction_sha256(values),
                "graph_event": event,
            }
            for cost, method in enumerate(("Random forest", "Linear model") if not gain else (), 1):
                references.append(
                    {
                        **place,
                        "method": method,
                        "metric_error": random.random(),
                        "time_infer_s": 0.01 * cost,
                    }
                )
    worker = {"device": "Made-up card", "device_bytes": 8 * 10**10, "weights_sha256": {}}
    machine = {"cpu": "Made-up CPU", "driver": None}
    result = DatasetResult(
        dataset.name, dataset.fingerprint, rows, dict.fromkeys(variants, worker), graphs, machine
    )
    folder.save_result(from_json(DatasetResult, to_json(result)), predictions)
    folder.save_references(dataset.name, References(dataset.fingerprint, references))


def run_in_memory(times, errors=None, weights="pretrained", **settings):
    """`times` and `errors` are by replicate, dataset, variant and split."""
    _, tables, _, count = np.shape(times)
    errors = np.full(np.shape(times), 0.5) if errors is None else errors
    splits = tuple(Split(*divmod(i, 3), 20, 10) for i in range(count))
    datasets = [Dataset(f"t{i}", "binary", 30, 2, splits, "") for i in range(tables)]
    names = "base", "head"
    variants = {n: VariantRecord(graph="none", source=SourceRecord(n, None, n)) for n in names}
    experiment = Experiment(
        "files", "made-up", PoolKind.REFERENCES, from_json(ModelRecord, MODEL),
        WeightsRecord(WeightsKind(weights)), variants, datasets, **{"gates": Gates(), **settings},
    )  # fmt: skip

    def result(dataset, times, errors):
        rows = [
            SplitRecord(
                variant=name, **dataset.place(split), metric="roc_auc", metric_error=error,
                time_train_s=time / 2, time_infer_s=time, n_test=10, prediction_sha256=str(error),
            )
            for name, own_times, own_errors in zip(names, times, errors, strict=True)
            for split, time, error in zip(splits, own_times, own_errors, strict=True)
        ]  # fmt: skip
        workers = dict.fromkeys(names, WorkerRecord(device="Made-up card"))
        graphs = dict.fromkeys(names, GraphsRecord([], 0))
        return DatasetResult(dataset.name, "", rows, workers, graphs, Machine("CPU"), wall_s=1)

    run, *further = (
        Run(experiment, {r.name: r for r in map(result, datasets, *pair)}, lambda _: None)
        for pair in zip(times, errors, strict=True)
    )
    run.further = further
    return run
