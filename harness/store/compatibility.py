"""Whether two experiments' results may stand side by side, and if not, what differs."""

from collections.abc import Iterable, Iterator
from typing import Any

from harness.store.records import DatasetResult, Experiment


def setting_differences(old: Experiment, new: Experiment) -> list[str]:
    """In what shapes the predictions, apart from the variants."""
    return [
        *_differences("suite", old.suite, new.suite),
        *_differences("data label", old.data, new.data),
        *_differences("Elo pool", old.pool, new.pool),
        *_differences("model", old.model, new.model),
        *_differences("weights", old.weights, new.weights),
        *_data_differences(old, new),
    ]


def differences(old: Experiment, new: Experiment) -> list[str]:
    found = setting_differences(old, new)
    if list(old.variants) != list(new.variants):
        return [*found, *_differences("variants", list(old.variants), list(new.variants))]
    return [*found, *_differences("variants", old.variants, new.variants)]


def loaded_weights(results: Iterable[DatasetResult], variant: str) -> list[dict[str, str]]:
    """The distinct weights that a variant's workers held. One seed may give several."""
    found: list[dict[str, str]] = []
    for result in results:
        if (hashes := result.workers[variant]["weights_sha256"]) not in found:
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


def _differences(key: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        # A label only says how a source was named; its commit and content say what it is.
        for name in sorted((old.keys() | new.keys()) - {"label"}):
            yield from _differences(f"{key}.{name}", old.get(name), new.get(name))
    elif old != new:
        yield f"{key}: {_short(old)} against {_short(new)}"


def _short(value: Any) -> str:
    return value[:12] if isinstance(value, str) and len(value) in (40, 64) else str(value)
