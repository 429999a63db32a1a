"""Projects a run onto more GPUs: its datasets' measured times, in the order of the queue."""

import argparse
import heapq
from pathlib import Path

from harness.dataset import longest_first
from harness.store.folder import RunFolder
from harness.store.loading import load_run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--gpus", type=int, default=8)
    options = parser.parse_args()
    run = load_run(RunFolder(options.run))
    if options.gpus < 1 or not run.results:
        parser.error("give --gpus 1 or more, and a run with a finished dataset")
    free_at = [max(result.startup_s for result in run.results.values())] * options.gpus
    for dataset in longest_first(run.finished):
        heapq.heapreplace(free_at, free_at[0] + run.results[dataset.name].wall_s)
    print(
        f"Projected for {len(run.finished)} datasets on {options.gpus} GPUs: {max(free_at):.0f} s"
    )


if __name__ == "__main__":
    main()
