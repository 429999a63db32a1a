"""From a suite's config to checked datasets, staged where the workers read them."""

import dataclasses
import difflib
import importlib

from tqdm import tqdm

from harness.dataset import SCALING, Dataset
from harness.errors import InputError
from harness.schema import Config, Protocol
from harness.suites import subsets
from harness.suites.listing import Listing
from harness.suites.staging import stage


def listed(config: Config) -> dict[str, Listing]:
    module = importlib.import_module(f"{__name__}.{config.suite.name}")
    return {listing.name: listing for listing in module.listings(config.suite)}


def select(config: Config) -> list[Listing]:
    """The chosen datasets, without reading or downloading any."""
    listings = listed(config)
    for name in config.datasets or ():
        if name not in listings:
            close = difflib.get_close_matches(name, listings) or list(listings)
            raise InputError(
                f"suite={config.suite.name} has no dataset {name!r}. It has: {', '.join(close)}."
            )
    wanted = subsets.named(config.subset)
    if config.suite.name == SCALING and set(wanted) - {subsets.LITE}:
        raise InputError("suite=scaling has one table. Give suite.rows= in place of subset=.")
    chosen = (listings[name] for name in config.datasets or listings)
    kept = [
        x for x in chosen if not x.entry or subsets.admit(wanted, subsets.shape_of_entry(x.entry))
    ]
    if not kept:
        raise subsets.nothing_left(wanted)
    return kept


def prepare(config: Config, listings: list[Listing]) -> list[Dataset]:
    """Fetched and staged, but for those that turn out to lie outside the subset."""
    if listings and listings[0].openml:
        listings[0].openml.fetch(tasks_of(listings), config.limits)
    wanted, kept = subsets.named(config.subset), []
    config = dataclasses.replace(config, max_splits=max_splits(config))
    for listing in tqdm(listings, "Checking tables", leave=False, delay=2, disable=None):
        dataset = stage(listing, config)
        if listing.entry or subsets.admit(wanted, subsets.shape_of(dataset)):
            kept.append(_with_metric(dataset, config.suite.metric))
    if listings and not kept:
        raise subsets.nothing_left(wanted)
    return kept


def tasks_of(listings: list[Listing]) -> list[int]:
    return [each.openml_task for each in listings if each.openml_task]


def max_splits(config: Config) -> int | None:
    is_single = config.protocol == Protocol.REQUESTS or subsets.LITE in subsets.named(config.subset)
    return 1 if is_single else config.max_splits


def _with_metric(dataset: Dataset, name: str | None) -> Dataset:
    if name is None:
        return dataset
    from autogluon.core.metrics import METRICS

    if name not in (known := METRICS[dataset.problem_type]):
        is_other = any(name in each for each in METRICS.values())
        close = difflib.get_close_matches(name, known) or sorted({x.name for x in known.values()})
        raise InputError(
            f"suite.metric={name} is not for {dataset.name}, a {dataset.problem_type} table. "
            + ("Give subset= or datasets=, or choose" if is_other else "Choose")
            + f" from {', '.join(close)}."
        )
    return dataclasses.replace(dataset, metric=known[name].name)
