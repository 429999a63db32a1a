"""Where equal bits would show nothing."""

from harness.store.records import DatasetResult, has_one_prediction, prediction_key
from harness.store.run import Run


def never_ran(run: Run) -> list[str]:
    """The variants whose engine used nothing of the source under test, on any dataset."""
    unused = [set(result.unused_source or ()) for result in run.all_results]
    return [name for name in run.experiment.variants if unused and all(name in x for x in unused)]


def with_one_prediction(run: Run) -> list[str]:
    """The datasets on which the baseline gives all rows of a split the same."""
    return [name for name, result in run.results.items() if _is_uniform(run, result)]


def _is_uniform(run: Run, result: DatasetResult) -> bool:
    if (stored := run.predictions(result.name)) is None:
        return bool(result.one_prediction)
    rows = result.rows_of(run.experiment.baseline)
    return has_one_prediction([stored[prediction_key(row.variant, row.split)] for row in rows])
