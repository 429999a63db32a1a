"""The one meaning of "the same", for every command.

An `Experiment` holds all that decides a result: each variant's code, dependencies, settings and
the files that those name, and each table's content. This says in what two of them differ.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from harness.schema import AUTO
from harness.store.experiment import Experiment
from harness.store.records import DatasetResult
from harness.store.schema import canonical, to_json

# These only say how a thing was named; its commit, content or name says what it is.
_WORDING = {"label", "title", "facts", "package", "usual", "unreachable"}
_USERS_KEYS = (".params", ".env", ".packages", ".files_sha256")


def setting_differences(old: Experiment, new: Experiment) -> list[str]:
    """In what shapes the predictions and the clock, apart from the variants."""
    return [
        *field_differences("suite", old.suite, new.suite),
        *field_differences("data label", old.data, new.data),
        *field_differences("Elo pool", old.pool, new.pool),
        *field_differences("protocol", old.protocol, new.protocol),
        *field_differences("GPU use", old.on_gpu, new.on_gpu),
        *field_differences("model", old.model, new.model),
        *field_differences("weights", old.weights, new.weights),
        *_data_differences(old, new),
    ]


def differences(old: Experiment, new: Experiment) -> list[str]:
    found = setting_differences(old, new)
    if list(old.variants) != list(new.variants):
        return [*found, *field_differences("variants", list(old.variants), list(new.variants))]
    return [*found, *field_differences("variants", old.variants, new.variants)]


def differences_but_for_the_code(old: Experiment, new: Experiment) -> list[str]:
    """For runs of other commits, whose figures are to stand in one series."""
    variants = {
        name: dataclasses.replace(each, source=old.variants.get(name, each).source)
        for name, each in new.variants.items()
    }
    names = ([dataset.name for dataset in each.datasets] for each in (old, new))
    found = differences(old, dataclasses.replace(new, variants=variants))
    return [*found, *field_differences("datasets", *map(sorted, names))]


def field_differences(key: str, old: Any, new: Any) -> Iterator[str]:
    old, new = to_json(old), to_json(new)
    if not (isinstance(old, dict) or isinstance(new, dict)):
        yield from _value_differences(key, old, new)
        return
    old, new = old or {}, new or {}
    for name in sorted(old.keys() | new.keys()):
        if key.endswith(_USERS_KEYS):  # To a model, None is not the same as no value.
            sides = (side.get(name, "not given") for side in (old, new))
            yield from _value_differences(f"{key}.{name}", *sides)
        elif key == "variants" or name not in _WORDING:
            yield from field_differences(f"{key}.{name}", old.get(name), new.get(name))


def _value_differences(key: str, old: Any, new: Any) -> Iterator[str]:
    if canonical(old) != canonical(new):
        clocks = ", which count other work as fitting" if key.endswith("model.inference") else ""
        yield f"{key}: {_short(old)} against {_short(new)}{clocks}"


def metric_differences(results: Iterable[DatasetResult]) -> Iterator[str]:
    """An engine names its metric as it runs, so only results can tell."""
    metrics: dict[str, set[str]] = {}
    for result in results:
        metrics.setdefault(result.name, set()).update(row.metric for row in result.rows)
    for name, found in metrics.items():
        if len(found) > 1:
            yield f"metric of {name}: {' against '.join(sorted(found))}"


def loaded_packages(results: Iterable[DatasetResult], variant: str) -> list[dict[str, str]]:
    """The distinct versions that a variant's workers imported."""
    found = (result.workers[variant].packages or {} for result in results)
    return list({repr(packages): packages for packages in found}.values())


def loaded_weights(results: Iterable[DatasetResult], variant: str) -> list[dict[str, str]]:
    """The distinct weights that a variant's workers held. One seed may give several."""
    found: list[dict[str, str]] = []
    for result in results:
        if (hashes := result.workers[variant].weights_sha256) not in found:
            found.append(hashes)
    return found


def _data_differences(old: Experiment, new: Experiment) -> Iterator[str]:
    before = {dataset.name: dataset for dataset in old.datasets}
    for dataset in new.datasets:
        earlier = before.get(dataset.name, dataset)
        if len(earlier.splits) != len(dataset.splits):
            yield f"splits of {dataset.name}: {len(earlier.splits)} against {len(dataset.splits)}"
        elif None not in (earlier.columns, dataset.columns) and earlier.columns != dataset.columns:
            yield f"columns of {dataset.name}: other names, which a model may read"
        elif (earlier.metric, earlier.stream) != (dataset.metric, dataset.stream):
            yield from field_differences(
                f"metric of {dataset.name}", earlier.metric, dataset.metric
            )
            yield from field_differences(f"{dataset.name}: latency", earlier.stream, dataset.stream)
        elif earlier != dataset:
            yield (
                f"data of {dataset.name}: other table content, problem type or rows in its "
                "splits, or another order of those rows"
            )


def _short(value: Any) -> str:
    return value[:12] if isinstance(value, str) and len(value) in (40, 64) else str(value)


def with_shared_replicates(experiment: Experiment, sources: Iterable[Experiment]) -> Experiment:
    """For a run that is put together from others, and so cannot add replicates of its own."""
    asked = [source.replicates for source in sources]
    count = AUTO if AUTO in asked else min(map(int, asked))
    return dataclasses.replace(experiment, replicates=count, replicates_budget_s=0.0)
