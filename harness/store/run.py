"""A whole run in memory."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from harness.dataset import Dataset
from harness.store.profiles import Profile
from harness.store.records import (
    DatasetResult,
    Experiment,
    Failure,
    Launch,
    Predictions,
    SplitRecord,
    WayCheck,
)
from harness.store.schema import to_json

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class Run:
    """Everything that scores and reports are made from."""

    experiment: Experiment
    results: dict[str, DatasetResult]
    """The finished datasets."""
    predictions: Callable[[str], Predictions | None]
    """None for a copy of a run that was shared without them."""
    pool: "pd.DataFrame | None" = None
    profile: Profile | None = None
    failures: list[Failure] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    further: list["Run"] = field(default_factory=list)
    """The other replicates that have all of these datasets."""

    @property
    def replicates(self) -> list["Run"]:
        return [self, *self.further]

    @property
    def all_results(self) -> list[DatasetResult]:
        """Of every replicate."""
        return [result for each in self.replicates for result in each.results.values()]

    @property
    def finished(self) -> list[Dataset]:
        return [dataset for dataset in self.experiment.datasets if dataset.name in self.results]

    @property
    def missing(self) -> list[str]:
        return [d.name for d in self.experiment.datasets if d.name not in self.results]

    @property
    def way_checks(self) -> list[WayCheck]:
        return next((r.way_checks for r in self.results.values() if r.way_checks), [])

    def sides(self, dataset: str, candidate: str) -> tuple[list[SplitRecord], list[SplitRecord]]:
        """The baseline's rows and the candidate's."""
        result = self.results[dataset]
        return result.rows_of(self.experiment.baseline), result.rows_of(candidate)

    def splits(self) -> "pd.DataFrame":
        import pandas as pd  # Late, so that a worker imports only what its engine needs.

        rows = [
            replace(row, replicate=number) if self.further else row
            for number, replicate in enumerate(self.replicates)
            for dataset in self.finished
            for row in replicate.results[dataset.name].rows
        ]
        return pd.DataFrame(to_json(rows))
