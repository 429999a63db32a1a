"""TabArena's tasks, from OpenML's cache."""

import functools
import os
from dataclasses import dataclass
from unittest import mock

from harness.assets.openml_cache import OpenMLCache
from harness.errors import InputError, redact
from harness.processes import spare_homes
from harness.schema import Suite
from harness.suites.catalog import catalog
from harness.suites.listing import Listing, Table


@dataclass(kw_only=True)
class Settings(Suite):
    tasks: list[int] | None = None
    """OpenML task ids to run in place of TabArena's."""
    server: str = "https://www.openml.org/api/v1/xml"

    def __post_init__(self) -> None:
        if redact(self.server) != self.server:  # OpenML's client names its cache after the server.
            raise InputError("suite.server holds credentials or a query. Give the plain address.")

    @property
    def data(self) -> str:
        return self.label if self.tasks is None else "OpenML"


def listings(suite: Settings) -> list[Listing]:
    known, cache = {entry.task_id: entry for entry in catalog()}, OpenMLCache(suite.server)
    found = []
    for task in suite.tasks or known:
        entry = known.get(task)
        load = functools.partial(_load, cache, task, entry.repeats if entry else None)
        name, splits = (entry.name, entry.splits) if entry else (f"openml-{task}", None)
        found.append(
            Listing(name, load, splits, task, cache, published=not suite.tasks, entry=entry)
        )
    return found


def _load(cache: OpenMLCache, task: int, repeats: int | None) -> Table:
    with cache.private_copy(task) as root, mock.patch.dict(os.environ, spare_homes(root)):
        from harness.upstream import openml_client  # Seconds to import, which a dry run is spared.

        return Table(*openml_client.load_task(task, cache.server, root, repeats))
