"""TabArena's tasks, from OpenML's cache."""

import functools

from harness.assets.openml_cache import OpenMLCache
from harness.config import Config
from harness.suites.catalog import catalog
from harness.suites.listing import Listing, Table


def listings(config: Config) -> list[Listing]:
    known = {entry.task_id: entry for entry in catalog()}
    found = []
    for task in config.suite.tasks or known:
        entry = known.get(task)
        load = functools.partial(_load, config, task, entry.repeats if entry else None)
        name, splits = (entry.name, entry.splits) if entry else (f"openml-{task}", None)
        stamp = functools.partial(OpenMLCache(config.suite.server).sha256, task)
        found.append(
            Listing(
                name, load, splits, task, stamp, published=config.suite.tasks is None, entry=entry
            )
        )
    return found


def _load(config: Config, task: int, repeats: int | None) -> Table:
    from harness.upstream import openml_client  # Seconds to import, which a dry run is spared.

    cache = OpenMLCache(config.suite.server)
    with cache.private_copy(task) as root:
        return Table(*openml_client.load_task(task, cache.server, root, repeats))
