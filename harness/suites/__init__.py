"""From a suite's config to checked datasets, staged where the workers read them."""

import difflib
import importlib

from tqdm import tqdm

from harness.config import Config
from harness.dataset import Dataset
from harness.errors import InputError
from harness.suites.listing import Listing
from harness.suites.staging import stage

_MODULES = {"tabarena": "official", "files": "manifest", "demo": "demo", "shapes": "shapes"}


def select(config: Config) -> list[Listing]:
    """The chosen datasets, without reading or downloading any."""
    if config.suite.name not in _MODULES:
        raise InputError(f"suite.name={config.suite.name}: choose from {', '.join(_MODULES)}.")
    module = importlib.import_module(f"{__name__}.{_MODULES[config.suite.name]}")
    listings = {listing.name: listing for listing in module.listings(config)}
    for name in config.datasets or ():
        if name not in listings:
            close = difflib.get_close_matches(name, listings) or list(listings)
            raise InputError(
                f"suite={config.suite.name} has no dataset {name!r}. It has: {', '.join(close)}."
            )
    return [listings[name] for name in config.datasets or listings]


def prepare(config: Config, listings: list[Listing]) -> list[Dataset]:
    progress = tqdm(listings, "Checking tables", leave=False, delay=2, disable=None)
    return [stage(listing, config) for listing in progress]
