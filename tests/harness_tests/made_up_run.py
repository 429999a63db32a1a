"""Run folders of any size, with invented times, to try reports on."""

import numpy as np

from harness.dataset import Dataset, Split
from harness.store.folder import RunFolder
from harness.store.records import DatasetResult, Experiment, References, prediction_sha256
from harness.store.schema import from_json, to_json

MODES = ("none", "network", "full", "full")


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
    model = {
        "size": "small",
        "num_estimators": 8,
        "precision": "fp16",
        "name": "kumo",
        "title": "KumoTabular",
        "engine": "made.Up",
        "inference": "fitted_recipe",
    }
    weights = {"kind": "seeded", "seed": 0, "sha256": {}}
    fields = {
        "suite": "files",
        "data": "made-up",
        "pool": "references",
        "model": model,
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
            predictions[f"{variant}.{split.name}"] = values = np.full(
                split.n_test, index, np.float32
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
