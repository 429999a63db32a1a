"""TabArena's published results, which are the Elo pool of the `tabarena` suite."""

import os
from pathlib import Path

from harness.assets.downloads import download
from harness.schema import Limits
from harness.store.pool import read_pool


def pool_file(cache: Path) -> Path:
    return cache / "tabarena-pool.csv"


def fetch_pool(cache: Path, limits: Limits) -> Path:
    path = pool_file(cache)
    if read_pool(path) is None:
        store = Path(os.environ.get("TABARENA_CACHE") or "~/.cache/tabarena").expanduser()
        download("harness.upstream.result_store.export", [str(path)], store, limits)
    return path
