"""Sets the errors and the Elo of TabArena's own methods, run here, beside the published ones.

python benchmarks/published_errors.py MANIFEST RESULTS_PER_SPLIT OUT
"""

import argparse
import contextlib
import sys
from pathlib import Path

import pandas as pd

from harness import cli
from harness.reporting import markdown
from harness.reporting.tables import Table
from harness.scores import elo
from harness.store.experiment import PoolKind
from harness.store.folder import RunFolder
from harness.store.loading import load_run

# By their names in the registry: the published entry, and the protocol that it was run under.
_METHODS = {
    "KNeighbors": ("KNN (default)", "outer"),
    "LinearModel": ("LR (default)", "bagged"),
    "RandomForest": ("RF (default)", "outer"),
    "ExtraTrees": ("XT (default)", "outer"),
    "LightGBM": ("GBM (default)", "bagged"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("manifest", "results", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--first", type=int, default=14, help="tables for all methods but KNN")
    options = parser.parse_args()
    first = ",".join(pd.read_csv(options.manifest)["name"][: options.first])
    columns = {}
    for method, (entry, protocol) in _METHODS.items():
        out = options.out / method
        settings = [
            "suite=files",
            f"suite.manifest={options.manifest}",
            "suite.label=reconstructed",
        ]
        settings += ["model=tabarena", f"model.method={method}", f"protocol={protocol}", "gpus=[]"]
        settings += ["subset=lite", "threads=1", f"pool={options.results}", f"out={out}"]
        settings += [f"datasets=[{first}]"] * (method != "KNeighbors") + ["cpu_workers=2"]
        with contextlib.redirect_stdout(sys.stderr):
            if status := cli.main(["run", *settings]):
                sys.exit(status)
        columns[f"{method}, {protocol}"] = _column(RunFolder(out), entry)
    cells = pd.DataFrame(columns).fillna("")
    print(markdown.table(Table(["table", *cells], cells.reset_index().to_numpy().tolist())))


def _column(folder: RunFolder, entry: str) -> dict[str, str]:
    run = load_run(folder)
    assert run.pool is not None
    ours = run.splits()
    pool = elo.pool_on(run.pool, ours)
    theirs = pool[pool["method"] == entry]
    published = theirs.set_index("dataset")["metric_error"]
    cells = {
        name: f"{error:.6g} / {published[name]:.6g}"
        for name, error in ours.set_index("dataset")["metric_error"].items()
    }
    # Each joins the same pool in the same way, so equal errors give equal Elo.
    boards = (
        elo.leaderboard_with(x, pool, PoolKind.FILE.anchor, elo.IN_POOL) for x in (ours, theirs)
    )
    ratings = (board.loc[elo.IN_POOL, "elo"] for board in boards if board is not None)
    return cells | {"Elo": " / ".join(f"{rating:.0f}" for rating in ratings)}


if __name__ == "__main__":
    main()
