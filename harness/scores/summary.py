"""summary.json: every figure and verdict that a report shows."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from harness.config import Gates
from harness.errors import Status
from harness.scores import cautions, elo, identity, speed
from harness.store.records import FORMAT_VERSION, OFFICIAL_ANCHOR, REFERENCE_ANCHOR, Run

Summary = dict[str, Any]
_POOL_NAMES = {"official": "TabArena's official results", "references": "quick reference models"}


def summarise(run: Run) -> Summary:
    experiment, splits = run.experiment, run.splits()
    variants = {
        name: {**fields, "elo": None, "median_infer_s_per_1k": None}
        for name, fields in experiment.variants.items()
    }
    pool: dict[str, Any] = {
        "kind": experiment.pool,
        "name": _POOL_NAMES[experiment.pool],
        "methods": {},
    }
    pool["anchor"] = OFFICIAL_ANCHOR if experiment.pool == "official" else REFERENCE_ANCHOR
    comparisons = {}
    if run.results:
        _score(run, splits, variants, pool)
        for name, differing in identity.differences(run).items():
            comparisons[name] = _comparison(run, splits, name, differing)
    broken = any(comparison["gate_failures"] for comparison in comparisons.values())
    status = Status.INCOMPLETE if run.missing else Status.GATE_FAILED if broken else Status.PASSED
    return {
        "format_version": FORMAT_VERSION,
        "status": int(status),
        "complete": not run.missing,
        "suite": experiment.suite,
        "data": experiment.data,
        "weights": experiment.weights,
        "model": experiment.model,
        "hardware": cautions.hardware(run),
        "baseline": experiment.baseline,
        "planned": _counts(experiment.datasets),
        "finished": _counts(run.finished),
        "missing": run.missing,
        "variants": variants,
        "comparisons": comparisons,
        "pool": pool,
        "gates": asdict(experiment.gates),
        "time": _time_spent(run, splits),
        "failures": [asdict(failure) for failure in run.failures],
        "warnings": cautions.warnings(run, splits),
    }


def _counts(datasets: list[Any]) -> dict[str, int]:
    return {"datasets": len(datasets), "splits": sum(len(d.splits) for d in datasets)}


def _score(run: Run, splits: pd.DataFrame, variants: Summary, pool: Summary) -> None:
    test_rows = splits.groupby("dataset")["n_test"].mean()
    rivals = None if run.pool is None else elo.pool_on(run.pool, splits)
    for name, figures in variants.items():
        own = splits[splits["variant"] == name]
        figures["median_infer_s_per_1k"] = speed.median_infer_s_per_1k(own, test_rows)
        held = {dataset: r.graphs[name]["held_bytes"] for dataset, r in run.results.items()}
        figures["graph_bytes_held"] = held
        if rivals is None or pool["anchor"] not in set(rivals["method"]):
            continue
        board = elo.leaderboard_with(own, rivals, pool["anchor"], f"variant {name}")
        row = board.loc[f"variant {name}"]
        figures["elo"] = float(row["elo"])
        figures["elo_interval"] = [float(row["elo"] - row["elo-"]), float(row["elo"] + row["elo+"])]
        if name == run.experiment.baseline:
            for method, results in rivals.groupby("method"):
                pool["methods"][method] = {
                    "elo": float(board.loc[method, "elo"]),
                    "median_infer_s_per_1k": speed.median_infer_s_per_1k(results, test_rows),
                }


def _comparison(run: Run, splits: pd.DataFrame, name: str, differing: list[Summary]) -> Summary:
    gates = run.experiment.gates
    by_arm = dict(list(splits.groupby(["variant", "dataset"])))
    estimates, datasets = [], {}
    for dataset in run.finished:
        theirs, own = (by_arm[variant, dataset.name] for variant in (run.experiment.baseline, name))
        before, after = theirs["time_infer_s"].to_numpy(), own["time_infer_s"].to_numpy()
        their_events, events = (
            list(x.get("graph_event", ["eager"] * len(x))) for x in (theirs, own)
        )
        estimates.append(speed.speedup(before, after, list(zip(their_events, events, strict=True))))
        datasets[dataset.name] = {
            **estimates[-1].described(gates.noise_margin),
            **speed.phases(before, after, events),
            "splits": len(own),
            "baseline_mean_s": float(before.mean()),
            "mean_s": float(after.mean()),
        }
    count = sum(len(dataset.splits) for dataset in run.finished)
    comparison = {
        "splits": count,
        "identical": count - len(differing),
        "speedups": {dataset: figures["speedup"] for dataset, figures in datasets.items()},
        "geometric_mean": speed.geometric_mean(estimates).described(gates.noise_margin),
        "datasets": datasets,
        "differences": differing,
    }
    return {**comparison, "gate_failures": _gate_failures(comparison, gates)}


def _gate_failures(comparison: Summary, gates: Gates) -> list[str]:
    failures = []
    beyond = [
        change
        for change in comparison["differences"]
        if not gates.tolerance or change["max_abs"] is None or change["max_abs"] > gates.tolerance
    ]
    if beyond:
        how = f"by more than {gates.tolerance:g} " if gates.tolerance else ""
        failures.append(
            f"predictions differ {how}on {len(beyond)} of {comparison['splits']} splits"
        )
    if gates.max_slowdown is not None:
        floor = 1 / (1 + gates.max_slowdown)
        # Among many tables some always stray, so one fails the gate only if it is clearly slower.
        slow = [
            name
            for name, figures in comparison["datasets"].items()
            if figures["speedup"] < floor and figures["verdict"] == "slower"
        ]
        overall = ["the geometric mean"] if comparison["geometric_mean"]["speedup"] < floor else []
        if places := overall + slow:
            failures.append(f"over {gates.max_slowdown:.1%} slower on {', '.join(places)}")
    return failures


def _time_spent(run: Run, splits: pd.DataFrame) -> Summary | None:
    """In seconds of one device, summed over devices."""
    results = run.results.values()
    if not any(result.wall_s for result in results):
        return None
    startup = sum(result.startup_s for result in results)
    total = startup + sum(result.wall_s for result in results)
    measured = float((splits["time_train_s"] + splits["time_infer_s"]).sum())
    known = "time_runner_s" in splits and splits["time_runner_s"].notna().all()
    return {
        "total_s": total,
        "startup_s": startup,
        "fit_and_predict_s": measured,
        "runner_overhead_s": float(splits["time_runner_s"].sum()) - measured if known else None,
        "overhead_share": max(1 - measured / total, 0.0),
    }
