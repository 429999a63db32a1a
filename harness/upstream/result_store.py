"""TabArena's result store. It imports Ray, so only the download's own process imports this."""

from pathlib import Path

from tabarena.contexts import TabArenaContext

from harness import disk

_FALLBACK = "RF (default)"
_COLUMNS = ["method", "dataset", "fold", "metric_error", "time_train_s", "time_infer_s"]


def export(path: str) -> None:
    results = TabArenaContext(backend="native").load_results()
    # As on the leaderboard, a method takes the random forest's result where it has none.
    filled = TabArenaContext.fillna_metrics(results, results[results["method"] == _FALLBACK])
    disk.write_text(Path(path), filled[_COLUMNS].to_csv(index=False))
