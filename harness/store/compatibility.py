"""Whether two experiments' results may stand side by side, and if not, what differs."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from harness.config import AUTO
from harness.store.experiment import Experiment
from harness.store.records import DatasetResult
from harness.store.schema import to_json

# These only say how a thing was named; its commit, content or name says what it is.
_WORDING = {"label", "title", "facts", "package", "usual"}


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


def field_differences(key: str, old: Any, new: Any) -> Iterator[str]:
    old, new = to_json(old), to_json(new)
    if isinstance(old, dict) or isinstance(new, dict):
        old, new = old or {}, new or {}
        is_users = key.endswith((".params", ".env", ".packages")) or key == "variants"
        for name in sorted((old.keys() | new.keys()) - (set() if is_users else _WORDING)):
            yield from field_differences(f"{key}.{name}", old.get(name), new.get(name))
    elif old != new:
        clocks = ", which are different clocks" if key.endswith("model.inference") else ""
        yield f"{key}: {_short(old)} against {_short(new)}{clocks}"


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
        elif earlier != dataset:
            yield f"data of {dataset.name}: other table content, problem type or rows in its splits"


def _short(value: Any) -> str:
    return value[:12] if isinstance(value, str) and len(value) in (40, 64) else str(value)


def with_shared_replicates(experiment: Experiment, sources: Iterable[Experiment]) -> Experiment:
    """For a run that is put together from others, and so cannot add replicates of its own."""
    asked = [source.replicates for source in sources]
    count = AUTO if AUTO in asked else min(map(int, asked))
    return dataclasses.replace(experiment, replicates=count, replicates_budget_s=0.0)
