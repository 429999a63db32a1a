"""A whole run in memory."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from harness.dataset import Dataset
from harness.store.experiment import Experiment
from harness.store.profiles import Profile
from harness.store.records import DatasetResult, Failure, Launch, Predictions, SplitRecord, WayCheck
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
    untimed: list["Run"] = field(default_factory=list)
    """All else on disk, whose predictions still count: what is partial, damaged or replaced."""
    out_of_memory: dict[str, DatasetResult] = field(default_factory=dict)
    """The datasets on which some variant ran out of memory, in a suite that allows for it."""
    truth: Callable[[str], Predictions | None] = lambda _: None
    """A dataset's `target`, and each split's test rows. Formats 1 to 3 did not keep them."""
    took_turns: bool = True
    """False where its variants come from two runs."""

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
        done = self.results | self.out_of_memory
        return [dataset.name for dataset in self.experiment.datasets if dataset.name not in done]

    @property
    def witnesses(self) -> list["Run"]:
        """All that can show a difference in predictions."""
        return [*self.replicates, *self.untimed]

    @property
    def stored_results(self) -> list[DatasetResult]:
        """Of every witness, timed or not."""
        return [result for each in self.witnesses for result in each.results.values()]

    @property
    def way_checks(self) -> list[list[WayCheck]]:
        """Each launch that made them has its own."""
        return [result.way_checks for result in self.stored_results if result.way_checks]

    def sides(self, dataset: str, candidate: str) -> tuple[list[SplitRecord], list[SplitRecord]]:
        """The baseline's rows and the candidate's."""
        result = self.results[dataset]
        return result.rows_of(self.experiment.baseline), result.rows_of(candidate)

    def mean_rows(self, part: str) -> "pd.Series":
        """Of each finished dataset's splits. `part` is `n_train` or `n_test`."""
        import pandas as pd

        sizes = {d.name: [getattr(split, part) for split in d.splits] for d in self.finished}
        return pd.Series({name: sum(rows) / len(rows) for name, rows in sizes.items()})

    def restricted_to(self, datasets: list[Dataset]) -> "Run":
        """On these datasets alone, and on the splits that they list."""
        places = {(d.name, split.name) for d in datasets for split in d.splits}
        experiment, names = replace(self.experiment, datasets=datasets), {d.name for d in datasets}

        def cut(
            results: dict[str, DatasetResult], keep_empty: bool = False
        ) -> dict[str, DatasetResult]:
            return {
                name: replace(result, rows=[r for r in result.rows if (name, r.split) in places])
                for name, result in results.items()
                if keep_empty or name in names
            }

        # The untimed checks are of no dataset, wherever they are stored.
        untimed = [Run(experiment, cut(x.results, True), x.predictions) for x in self.witnesses]
        further = [Run(experiment, cut(x.results), x.predictions) for x in self.further]
        return replace(
            self,
            experiment=experiment,
            results=cut(self.results),
            further=further,
            untimed=untimed,
            out_of_memory=cut(self.out_of_memory),
            failures=[each for each in self.failures if each.dataset in ("", *names)],
        )

    def splits(self) -> "pd.DataFrame":
        import pandas as pd  # Late, so that a worker imports only what its engine needs.

        rows = [
            replace(row, replicate=number) if self.further else row
            for number, replicate in enumerate(self.replicates)
            for dataset in self.finished
            for row in replicate.results[dataset.name].rows
        ]
        return pd.DataFrame(to_json(rows))
