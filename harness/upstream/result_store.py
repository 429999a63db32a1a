"""TabArena's result store. It imports Ray, so only the download's own process imports this."""

import importlib.metadata
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from tabarena.contexts import TabArenaContext

from harness import disk

_FALLBACK = "RF (default)"
_COLUMNS = [
    "method",
    "dataset",
    "fold",
    "metric_error",
    "time_train_s",
    "time_infer_s",
    "metric",
    "imputed",
]


def export(path: str) -> None:
    context = TabArenaContext(backend="native")
    for method in context.methods:
        for file in context.method_metadata(method=method).path_results_files():
            _remove_if_cut(file)
    results = context.load_results()
    # As on the leaderboard, a method takes the random forest's result where it has none.
    filled = TabArenaContext.fillna_metrics(results, results[results["method"] == _FALLBACK])
    version = f"tabarena {importlib.metadata.version('tabarena')}"
    disk.write_text(Path(path), filled.filter(_COLUMNS).assign(version=version).to_csv(index=False))


def _remove_if_cut(file: Path) -> None:
    """The store writes in place, and fetches again only what is missing."""
    try:
        if file.exists():
            pq.read_metadata(file)
    except pa.ArrowInvalid:
        file.unlink()
