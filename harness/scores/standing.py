"""Where each variant stands in the run's pool of other methods."""

from dataclasses import dataclass, field

import pandas as pd

from harness.config import Protocol
from harness.scores import elo, speed
from harness.scores.accuracy import Change
from harness.store.experiment import PoolKind
from harness.store.run import Run

_NAMES = {
    PoolKind.OFFICIAL: "TabArena's official results",
    PoolKind.REFERENCES: "quick reference models",
}


@dataclass
class Rival:
    elo: float
    median_infer_s_per_1k: float | None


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


@dataclass
class Standing:
    elo: float
    elo_interval: list[float]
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


class Scorer:
    """On the first replicate: the others repeat its predictions."""

    def __init__(self, run: Run, splits: pd.DataFrame) -> None:
        kind, self._test_rows = run.experiment.scored_in, run.mean_rows("n_test")
        name = _NAMES.get(kind) or str(run.experiment.pool_file)
        self.pool = Pool(kind, name, kind.protocol, kind.anchor)
        self.standings: dict[str, Standing] = {}
        if run.pool is None or not run.results:
            return
        self._rivals = elo.pool_on(run.pool, splits[~splits["dataset"].isin(unrated(run))])
        methods = set(self._rivals["method"])
        if kind.anchor not in methods:
            if kind is not PoolKind.FILE or not methods:
                return
            self.pool.anchor = None
        self._timed = dict(iter(elo.on_splits(splits, self._rivals).groupby("variant")))
        self._own = {
            n: x[x["replicate"] == 0] if run.further else x for n, x in self._timed.items()
        }
        boards: dict[tuple[float, ...], pd.DataFrame] = {}
        for name in run.experiment.variants:
            if (errors := tuple(self._own[name]["metric_error"])) not in boards:
                joined = self._own[name], self._rivals, self.pool.anchor, elo.IN_POOL
                boards[errors] = elo.leaderboard_with(*joined)
            self.standings[name] = self._standing(boards[errors], name)
        self._describe_pool(next(iter(boards.values())))
        self.pool.left_out = sorted(set(elo.on_splits(run.pool, splits)["method"]) - methods)

    def gap(self, baseline: str, candidate: str) -> Change | None:
        if not self.standings:
            return None
        sides = self._own[baseline], self._own[candidate]
        ends = elo.difference_interval(*sides, self._rivals, self.pool.anchor)
        gap = self.standings[candidate].elo - self.standings[baseline].elo
        return Change(gap, *(ends or (None, None)))

    def _standing(self, board: pd.DataFrame, name: str) -> Standing:
        row = board.loc[elo.IN_POOL]
        others = board["elo"].drop(elo.IN_POOL).sort_values(ascending=False, kind="stable")
        ahead = int((others > row["elo"]).sum())
        return Standing(
            elo=float(row["elo"]),
            elo_interval=[float(row["elo"] - row["elo-"]), float(row["elo"] + row["elo+"])],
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
            pool.methods[method] = Rival(
                float(board.loc[method, "elo"]), time if time > 0 else None
            )

    def _time(self, results: pd.DataFrame) -> float:
        return speed.median_s_per_1k(results, "time_infer_s", self._test_rows)
