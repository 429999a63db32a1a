"""summary.json: every figure and verdict that a report shows."""

from dataclasses import dataclass, field

import pandas as pd

from harness.dataset import Dataset
from harness.errors import Status
from harness.schema import Gates, Protocol, WeightsKind
from harness.scores import cautions, evidence, gates, identity, speed, timing
from harness.scores.cautions import Hardware
from harness.scores.comparison import Comparison, compare, peak_memory, short_of_memory
from harness.scores.latency import Latency, latency
from harness.scores.ranking import Ranking, ranking
from harness.scores.standing import Pool, Scorer, Standing
from harness.store.experiment import FORMAT_VERSION, ModelRecord, VariantRecord, WeightsRecord
from harness.store.records import Failure
from harness.store.run import Run
from harness.store.schema import optional

_SIZES = {"shapes": 51, "tabarena": 51}
"""For a folder that does not say how many tables its suite has."""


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
    standing: Standing | None = optional()
    """Only with trained weights."""
    errors: dict[str, float] = field(default_factory=dict)
    """By dataset, the mean over its splits."""
    packages: dict[str, str] | None = optional()
    ran_source: bool = True
    """False if the engine never imported the package that `source` describes."""
    saw_graphs: bool = False
    """Whether its engine told of any graph decision or fused kernel."""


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
    protocol: Protocol
    subset: list[str] | None
    weights: WeightsRecord
    model: ModelRecord
    on_gpu: bool
    hardware: list[Hardware]
    baseline: str
    planned: Counts
    finished: Counts
    missing: list[str]
    skipped: list[str]
    out_of_memory: dict[str, list[str]]
    """By dataset, the variants that ran out."""
    never_ran: list[str]
    """The variants whose engine used nothing of the source under test."""
    one_prediction: list[str]
    """The datasets on which the baseline gives all rows the same."""
    metrics: dict[str, str]
    replicates: Replicates
    variants: dict[str, VariantFigures]
    comparisons: dict[str, Comparison]
    ranking: Ranking | None = optional()
    """Where the variants are different models."""
    latency: Latency | None = optional()
    pool: Pool
    gates: Gates
    time: TimeSpent | None
    failures: list[Failure]
    warnings: list[str]
    commands: list[list[str]]
    """That repeat the run. A merged run has several."""

    def model_of(self, variant: str) -> ModelRecord:
        return self.variants[variant].model or self.model

    def weights_of(self, variant: str) -> WeightsRecord:
        return self.variants[variant].weights or self.weights


def summarise(run: Run) -> Summary:
    experiment, splits = run.experiment, run.splits()
    variants = {name: VariantFigures(**vars(each)) for name, each in experiment.variants.items()}
    scorer, differences, comparisons = Scorer(run, splits), identity.differences(run), {}
    if run.results:
        for name, figures in variants.items():
            _add_costs(figures, run, splits[splits["variant"] == name], name)
        for name, changes in differences.items():
            comparisons[name] = comparison = compare(run, name, changes)
            comparison.gate_failures = gates.failures(comparison, experiment.gates)
        _add_standings(variants, comparisons, scorer, run)
    replicates = Replicates(experiment.replicates, len(run.replicates), timing.replicates_due(run))
    complete = not run.missing and (replicates.finished >= replicates.due or not run.results)
    unlisted = {name: found for name, found in differences.items() if found and not comparisons}
    broken = any(comparison.gate_failures for comparison in comparisons.values())
    broken |= any(map(experiment.must_match, unlisted))
    if experiment.gates.max_memory_increase is not None:
        broken |= any(short_of_memory(run, name) for name in experiment.candidates)
    never_ran, one_prediction = evidence.never_ran(run), evidence.with_one_prediction(run)
    has_standing = any(experiment.weights_of(x).kind is not WeightsKind.SEEDED for x in variants)
    faults = {
        Status.INCOMPLETE: not complete,
        Status.GATE_FAILED: broken,
        Status.BAD_INPUT: never_ran,
    }
    return Summary(
        status=next((status for status, found in faults.items() if found), Status.PASSED),
        complete=complete,
        suite=experiment.suite,
        data=experiment.data,
        protocol=experiment.protocol,
        subset=experiment.subset,
        weights=experiment.weights,
        model=experiment.model,
        on_gpu=experiment.on_gpu,
        hardware=cautions.hardware(run),
        baseline=experiment.baseline,
        planned=_counts(experiment.datasets),
        finished=_counts(run.finished),
        missing=run.missing,
        skipped=experiment.skipped,
        out_of_memory={n: each.out_of_memory or [] for n, each in run.out_of_memory.items()},
        never_ran=never_ran,
        one_prediction=one_prediction,
        metrics={name: result.rows[0].metric for name, result in run.results.items()},
        replicates=replicates,
        variants=variants,
        comparisons=comparisons,
        ranking=ranking(run) if experiment.ranks_models and run.results else None,
        latency=latency(run) if experiment.has_requests and run.results else None,
        pool=scorer.pool,
        gates=experiment.gates,
        time=_time_spent(run, splits),
        failures=run.failures,
        warnings=[
            *cautions.of_evidence(run, never_ran, one_prediction),
            *cautions.warnings(run),
            *(cautions.of_pool(scorer.pool, run) if has_standing else ()),
            *cautions.of_differences(unlisted),
        ],
        commands=_commands(run),
    )


def _commands(run: Run) -> list[list[str]]:
    """As they were typed, less `out=`, with which they would only resume. Those that shared the
    tables out between them become one."""
    experiment, given = run.experiment, [each.command for each in run.launches if each.command]
    names = {each.stream.table if each.stream else each.name for each in experiment.datasets}
    size = experiment.suite_size or _SIZES.get(experiment.suite)
    is_whole = len(names) + len(experiment.skipped) == size

    def without(*keys: str) -> list[list[str]]:
        kept = (tuple(word for word in words if not word.startswith(keys)) for words in given)
        return [list(words) for words in dict.fromkeys(kept)]

    typed = without("out=")
    return without("out=", "datasets=") if is_whole and len(typed) > 1 else typed


def _counts(datasets: list[Dataset]) -> Counts:
    return Counts(len(datasets), sum(len(dataset.splits) for dataset in datasets))


def _add_costs(figures: VariantFigures, run: Run, own: pd.DataFrame, name: str) -> None:
    test_rows, train_rows = run.mean_rows("n_test"), run.mean_rows("n_train")
    figures.median_infer_s_per_1k = speed.median_s_per_1k(own, "time_infer_s", test_rows)
    figures.median_train_s_per_1k = speed.median_s_per_1k(own, "time_train_s", train_rows)
    figures.summed_infer_s = float(own["time_infer_s"].sum()) / len(run.replicates)
    figures.summed_train_s = float(own["time_train_s"].sum()) / len(run.replicates)
    rows = [row for result in run.results.values() for row in result.rows_of(name)]
    figures.peak_memory_bytes = peak_memory(rows)
    figures.graph_bytes_held = {d: r.peak_graph_bytes(name) for d, r in run.results.items()}
    figures.errors = own.groupby("dataset", sort=False)["metric_error"].mean().to_dict()
    results = list(run.results.values())
    figures.packages = results[0].workers[name].packages
    imported = "code_sha256" in results[0].workers[name].extra
    figures.ran_source = imported or not run.experiment.model_of(name).custom_engine
    figures.saw_graphs = any(r.graphs[name].layouts or r.graphs[name].fusion for r in results)


def _add_standings(
    variants: dict[str, VariantFigures],
    comparisons: dict[str, Comparison],
    scorer: Scorer,
    run: Run,
) -> None:
    for name, standing in scorer.standings.items():
        figures = variants[name]
        figures.elo, figures.elo_interval = standing.elo, standing.elo_interval
        if run.experiment.weights_of(name).kind is not WeightsKind.SEEDED:
            figures.standing = standing
        if name in comparisons and (accuracy := comparisons[name].accuracy):
            accuracy.elo = scorer.gap(run.experiment.baseline, name)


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
