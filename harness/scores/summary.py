"""summary.json: every figure and verdict that a report shows."""

from dataclasses import dataclass, field

import pandas as pd

from harness.config import Gates
from harness.dataset import Dataset
from harness.errors import Status
from harness.scores import cautions, elo, gates, identity, speed, timing
from harness.scores.accuracy import Change
from harness.scores.cautions import Hardware
from harness.scores.comparison import Comparison, compare, peak_memory
from harness.store.records import (
    FORMAT_VERSION,
    Failure,
    ModelRecord,
    PoolKind,
    VariantRecord,
    WeightsRecord,
)
from harness.store.run import Run
from harness.store.schema import optional

_POOL_NAMES = {
    PoolKind.OFFICIAL: "TabArena's official results",
    PoolKind.REFERENCES: "quick reference models",
}


@dataclass(kw_only=True)
class VariantFigures(VariantRecord):
    elo: float | None = None
    elo_interval: list[float] | None = optional()
    median_infer_s_per_1k: float | None = None
    median_train_s_per_1k: float | None = None
    summed_infer_s: float | None = None
    summed_train_s: float | None = None
    peak_memory_bytes: float | None = None
    graph_bytes_held: dict[str, float] = field(default_factory=dict)


@dataclass
class Rival:
    elo: float
    median_infer_s_per_1k: float


@dataclass
class Pool:
    kind: PoolKind
    name: str
    methods: dict[str, Rival]
    anchor: str
    version: str | None = None
    """Of TabArena's results, where the run recorded it."""


@dataclass
class Counts:
    datasets: int
    splits: int


@dataclass
class Replicates:
    asked: int | str
    finished: int
    due: int


@dataclass
class TimeSpent:
    """In seconds of one device, summed over devices."""

    total_s: float
    startup_s: float
    fit_and_predict_s: float
    runner_overhead_s: float | None
    overhead_share: float


@dataclass(kw_only=True)
class Summary:
    format_version: int = FORMAT_VERSION
    status: Status
    complete: bool
    suite: str
    data: str
    weights: WeightsRecord
    model: ModelRecord
    on_gpu: bool
    hardware: list[Hardware]
    baseline: str
    planned: Counts
    finished: Counts
    missing: list[str]
    replicates: Replicates
    variants: dict[str, VariantFigures]
    comparisons: dict[str, Comparison]
    pool: Pool
    gates: Gates
    time: TimeSpent | None
    failures: list[Failure]
    warnings: list[str]

    def model_of(self, variant: str) -> ModelRecord:
        return self.variants[variant].model or self.model

    def weights_of(self, variant: str) -> WeightsRecord:
        return self.variants[variant].weights or self.weights


def summarise(run: Run) -> Summary:
    experiment, splits = run.experiment, run.splits()
    variants = {name: VariantFigures(**vars(each)) for name, each in experiment.variants.items()}
    pool = Pool(experiment.pool, _POOL_NAMES[experiment.pool], {}, experiment.pool.anchor)
    comparisons = {}
    if run.results:
        for name, figures in variants.items():
            _add_costs(figures, run, splits[splits["variant"] == name], name)
        for name, differences in identity.differences(run).items():
            comparisons[name] = comparison = compare(run, name, differences)
            comparison.gate_failures = gates.failures(comparison, experiment.gates)
        _add_elo(variants, comparisons, pool, run, splits)
    replicates = Replicates(experiment.replicates, len(run.replicates), timing.replicates_due(run))
    complete = not run.missing and replicates.finished >= replicates.due
    broken = any(comparison.gate_failures for comparison in comparisons.values())
    return Summary(
        status=Status.INCOMPLETE
        if not complete
        else Status.GATE_FAILED
        if broken
        else Status.PASSED,
        complete=complete,
        suite=experiment.suite,
        data=experiment.data,
        weights=experiment.weights,
        model=experiment.model,
        on_gpu=experiment.on_gpu,
        hardware=cautions.hardware(run),
        baseline=experiment.baseline,
        planned=_counts(experiment.datasets),
        finished=_counts(run.finished),
        missing=run.missing,
        replicates=replicates,
        variants=variants,
        comparisons=comparisons,
        pool=pool,
        gates=experiment.gates,
        time=_time_spent(run, splits),
        failures=run.failures,
        warnings=cautions.warnings(run),
    )


def _counts(datasets: list[Dataset]) -> Counts:
    return Counts(len(datasets), sum(len(dataset.splits) for dataset in datasets))


def _mean_rows(run: Run, part: str) -> pd.Series:
    sizes = {d.name: [getattr(split, part) for split in d.splits] for d in run.finished}
    return pd.Series({name: sum(rows) / len(rows) for name, rows in sizes.items()})


def _add_costs(figures: VariantFigures, run: Run, own: pd.DataFrame, name: str) -> None:
    test_rows, train_rows = _mean_rows(run, "n_test"), _mean_rows(run, "n_train")
    figures.median_infer_s_per_1k = speed.median_s_per_1k(own, "time_infer_s", test_rows)
    figures.median_train_s_per_1k = speed.median_s_per_1k(own, "time_train_s", train_rows)
    figures.summed_infer_s = float(own["time_infer_s"].sum()) / len(run.replicates)
    figures.summed_train_s = float(own["time_train_s"].sum()) / len(run.replicates)
    rows = [row for result in run.results.values() for row in result.rows_of(name)]
    figures.peak_memory_bytes = peak_memory(rows)
    figures.graph_bytes_held = {d: r.graphs[name].held_bytes for d, r in run.results.items()}


def _add_elo(
    variants: dict[str, VariantFigures],
    comparisons: dict[str, Comparison],
    pool: Pool,
    run: Run,
    splits: pd.DataFrame,
) -> None:
    """From the first replicate: the others repeat its predictions."""
    baseline = run.experiment.baseline
    if run.further:
        splits = splits[splits["replicate"] == 0]
    rivals = None if run.pool is None else elo.pool_on(run.pool, splits)
    if rivals is None or pool.anchor not in set(rivals["method"]):
        return
    pool.version = str(rivals["version"].iloc[0]) if "version" in rivals else None
    own = dict(iter(splits.groupby("variant")))
    boards: dict[tuple[float, ...], pd.DataFrame] = {}
    for name, figures in variants.items():
        if (errors := tuple(own[name]["metric_error"])) not in boards:
            boards[errors] = elo.leaderboard_with(own[name], rivals, pool.anchor, elo.IN_POOL)
        row = boards[errors].loc[elo.IN_POOL]
        figures.elo = float(row["elo"])
        figures.elo_interval = [float(row["elo"] - row["elo-"]), float(row["elo"] + row["elo+"])]
        if name != baseline and (accuracy := comparisons[name].accuracy):
            ends = elo.difference_interval(own[baseline], own[name], rivals, pool.anchor)
            gap = figures.elo - (variants[baseline].elo or 0)
            accuracy.elo = Change(gap, *(ends or (None, None)))
    board, test_rows = next(iter(boards.values())), _mean_rows(run, "n_test")
    for method, results in rivals.groupby("method"):
        time = speed.median_s_per_1k(results, "time_infer_s", test_rows)
        pool.methods[method] = Rival(float(board.loc[method, "elo"]), time)


def _time_spent(run: Run, splits: pd.DataFrame) -> TimeSpent | None:
    results = run.all_results
    if not any(result.wall_s for result in results):
        return None
    startup = sum(result.startup_s for result in results)
    total = startup + sum(result.wall_s for result in results)
    measured = float((splits["time_train_s"] + splits["time_infer_s"]).sum())
    known = "time_runner_s" in splits and splits["time_runner_s"].notna().all()
    runner = float(splits["time_runner_s"].sum()) - measured if known else None
    return TimeSpent(total, startup, measured, runner, max(1 - measured / total, 0.0))
