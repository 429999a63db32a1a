"""Where each variant stands in the run's pool of other methods."""

from dataclasses import dataclass, field

import pandas as pd

from harness.schema import Protocol
from harness.scores import elo, speed
from harness.scores.accuracy import Change
from harness.store.experiment import PoolKind
from harness.store.run import Run

_METRICS = {"binary": "roc_auc", "multiclass": "log_loss", "regression": "rmse"}
_ALIASES = {
    "root_mean_squared_error": "rmse",
    "mean_absolute_error": "mae",
    "mean_squared_error": "mse",
    "accuracy": "acc",
    "nll": "log_loss",
}
_NAMES = {
    PoolKind.OFFICIAL: "TabArena's official results",
    PoolKind.REFERENCES: "quick reference models",
}


@dataclass
class Rival:
    elo: float
    median_infer_s_per_1k: float | None
    imputed: float = 0.0
    """The share of its results that are another method's."""


@dataclass
class Pool:
    kind: PoolKind
    name: str
    protocol: Protocol
    anchor: str | None
    """The method at an Elo of 1000. Without one, the mean is."""
    methods: dict[str, Rival] = field(default_factory=dict)
    version: str | None = None
    """Of TabArena's results, where the run recorded it."""
    splits: int = 0
    """That both the pool and the run have. All scores are on these."""
    datasets: int = 0
    left_out: list[str] = field(default_factory=list)
    """Methods that lack some of those splits."""
    other_metric: list[str] = field(default_factory=list)
    """Datasets on which its errors are of another metric than the run's."""


@dataclass
class Standing:
    elo: float
    elo_interval: list[float] | None
    rank: int
    """By Elo, among the pool's methods and this variant."""
    above: str | None
    below: str | None
    win_rate: float
    improvability: float
    """By how much of its error the best method on each table beats it, in the mean."""
    median_infer_s_per_1k: float
    """On the splits that were scored."""


def unrated(run: Run) -> list[str]:
    """The datasets with a negative error, which bencheval refuses."""
    return [n for n, each in run.results.items() if any(r.metric_error < 0 for r in each.rows)]


def _of_another_metric(run: Run, pool: pd.DataFrame) -> list[str]:
    """A pool that names none has TabArena's."""
    named = pool.dropna(subset="metric").groupby("dataset")["metric"] if "metric" in pool else ()
    theirs, tables = {name: set(metrics) for name, metrics in named}, set(pool["dataset"])
    return [
        each.name
        for each in run.finished
        if each.name in tables
        and {*map(_usual_name, theirs.get(each.name, [_METRICS[each.problem_type]]))}
        != {_usual_name(run.results[each.name].rows[0].metric)}
    ]


def _usual_name(metric: str) -> str:
    return _ALIASES.get(metric.lower(), metric.lower())


class Scorer:
    """On the first replicate: the others repeat its predictions."""

    def __init__(self, run: Run, splits: pd.DataFrame) -> None:
        kind, self._test_rows = run.experiment.scored_in, run.mean_rows("n_test")
        name = _NAMES.get(kind) or str(run.experiment.pool_file)
        self.pool = Pool(kind, name, kind.protocol, kind.anchor)
        self.standings: dict[str, Standing] = {}
        if run.pool is None or not run.results:
            return
        self.pool.other_metric = _of_another_metric(run, run.pool)
        left_out = splits["dataset"].isin([*unrated(run), *self.pool.other_metric])
        self._rivals = elo.pool_on(run.pool, splits[~left_out])
        methods = set(self._rivals["method"])
        if kind.anchor not in methods:
            if kind is not PoolKind.FILE or not methods:
                return
            self.pool.anchor = None
        self._timed = dict(iter(elo.on_splits(splits, self._rivals).groupby("variant")))
        self._own = {
            n: x[x["replicate"] == 0] if run.further else x for n, x in self._timed.items()
        }
        boards: dict[tuple[float, ...], tuple[pd.DataFrame | None, pd.Series | None]] = {}
        self._moves: dict[str, pd.Series | None] = {}
        for name in run.experiment.variants:
            if (errors := tuple(self._own[name]["metric_error"])) not in boards:
                joined = self._own[name], self._rivals, self.pool.anchor
                boards[errors] = elo.leaderboard_with(*joined, elo.IN_POOL), elo.resampled(*joined)
            board, self._moves[name] = boards[errors]
            if board is None:
                self.pool.datasets = self._rivals["dataset"].nunique()
                return
            self.standings[name] = self._standing(board, name)
            if name == run.experiment.baseline:
                self._describe_pool(board)
        self.pool.left_out = sorted(set(elo.on_splits(run.pool, splits)["method"]) - methods)

    def gap(self, baseline: str, candidate: str) -> Change | None:
        if not self.standings:
            return None
        gap = self.standings[candidate].elo - self.standings[baseline].elo
        before, after = self._moves[baseline], self._moves[candidate]
        if before is None or after is None:
            return Change(gap, None, None)
        return Change(gap, *elo.interval(gap, after - before))

    def _standing(self, board: pd.DataFrame, name: str) -> Standing:
        row, moves = board.loc[elo.IN_POOL], self._moves[name]
        others = board["elo"].drop(elo.IN_POOL).sort_values(ascending=False, kind="stable")
        ahead = int((others > row["elo"]).sum())
        return Standing(
            elo=float(row["elo"]),
            elo_interval=None if moves is None else elo.interval(row["elo"], moves),
            rank=ahead + 1,
            above=others.index[ahead - 1] if ahead else None,
            below=others.index[ahead] if ahead < len(others) else None,
            win_rate=float(row["winrate"]),
            improvability=float(row["improvability"]),
            median_infer_s_per_1k=self._time(self._timed[name]),
        )

    def _describe_pool(self, board: pd.DataFrame) -> None:
        pool, rivals = self.pool, self._rivals
        pool.version = str(rivals["version"].iloc[0]) if "version" in rivals else None
        pool.splits, pool.datasets = elo.count_splits(rivals), rivals["dataset"].nunique()
        for method, results in rivals.groupby("method"):
            time = self._time(results)
            imputed = float(results["imputed"].eq(True).mean()) if "imputed" in results else 0.0
            pool.methods[method] = Rival(
                float(board.loc[method, "elo"]), time if time > 0 else None, imputed
            )

    def _time(self, results: pd.DataFrame) -> float:
        return speed.median_s_per_1k(results, "time_infer_s", self._test_rows)
