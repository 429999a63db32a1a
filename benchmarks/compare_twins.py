"""Sets the speedups of real tables beside those of their synthetic twins, from two run folders."""

import argparse
from pathlib import Path
from statistics import geometric_mean

from harness.scores.summary import summarise
from harness.store.folder import RunFolder
from harness.store.loading import load_run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("real", type=Path, help="a run of real tables, under their TabArena names")
    parser.add_argument("twins", type=Path, help="a run of suite=shapes")
    parser.add_argument("--candidate", help="by default the last one that both runs hold")
    options = parser.parse_args()
    runs = [summarise(load_run(RunFolder(path))) for path in (options.real, options.twins)]
    shared = [name for name in runs[0].comparisons if name in runs[1].comparisons]
    candidate = options.candidate or next(reversed(shared), None)
    if candidate not in shared:
        parser.error(f"both runs must hold the candidate, and they share {shared or 'none'}")
    if len(ways := {str(run.model_of(candidate).inference) for run in runs}) > 1:
        parser.error(f"the runs are on different clocks, {' and '.join(sorted(ways))}: rerun one")
    real, twins = (run.comparisons[candidate].speedups for run in runs)
    pairs = {name: (speedup, twins[name]) for name, speedup in real.items() if name in twins}
    if not pairs:
        parser.error("the runs share no dataset: name the real tables as TabArena does")
    rows = sorted(pairs.items(), key=lambda item: item[1][1] / item[1][0])
    means = tuple(map(geometric_mean, zip(*pairs.values(), strict=True)))
    print("| table | real | twin | twin over real |\n|---|---|---|---|")
    for name, (of_real, of_twin) in [*rows, (f"geometric mean of {len(rows)}", means)]:
        print(f"| {name} | {of_real:.2f}x | {of_twin:.2f}x | {of_twin / of_real - 1:+.0%} |")


if __name__ == "__main__":
    main()
