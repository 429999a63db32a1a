"""A dataset as the plan, the workers and the run folder all describe it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

TARGET = "target"
TABLE_FILE = "table.feather"
ROWS_FILE = "rows.npz"
FOLDS = 3
"""To a repeat, as TabArena has them."""
_REQUEST_S = 0.05
SCALING = "scaling"
"""The suite whose tables are points on a curve, some of which may not fit in memory."""
SYNTHETIC_SUITES = ("shapes", SCALING)
"""Their tables share no more than a name with anybody's results."""


@dataclass(frozen=True)
class Split:
    repeat: int
    fold: int
    n_train: int
    n_test: int

    @property
    def name(self) -> str:
        return f"r{self.repeat}f{self.fold}"


@dataclass(frozen=True)
class Stream:
    """Requests for a table's test rows, after one fit on its training rows."""

    table: str
    staged: str
    """The table's fingerprint."""
    split: str
    rows: int | None
    """Of each request. None where they are mixed."""
    seed: int
    warm_up: bool

    @property
    def label(self) -> str:
        return "mixed" if self.rows is None else f"{self.rows} row{'s' * (self.rows > 1)}"


@dataclass(frozen=True)
class Dataset:
    name: str
    problem_type: str
    rows: int
    features: int
    splits: tuple[Split, ...]
    fingerprint: str
    """Of the table's content and of the rows in each split."""
    classes: int | None = field(default=None, compare=False)
    """0 for regression. Folders of formats 1 and 2 lack this and the next."""
    task_id: int | None = field(default=None, compare=False)
    """On OpenML, of this table or of the one in TabArena that it stands for."""
    columns: tuple[str, ...] | None = field(default=None, compare=False)
    """Their real names, the target's last. Empty if they have none; formats 1 to 3 lack them."""
    metric: str | None = field(default=None, metadata={"optional": True})
    """AutoGluon's name for it, where it is not TabArena's."""
    stream: Stream | None = field(default=None, metadata={"optional": True})
    """If its splits are requests."""

    @property
    def train_rows(self) -> float:
        return sum(split.n_train for split in self.splits) / len(self.splits)

    @property
    def split_cost(self) -> float:
        """Rough seconds for one split, to order the tasks and to estimate the time left."""
        if self.stream:
            return _REQUEST_S
        # Fitted on an H100. The host works on every column, the network on at most 500.
        cells = self.rows * (min(self.features, 500) + 4)
        return 0.25 + 2.6e-3 * self.features + 6.5e-7 * cells + 3.4e-10 * self.rows**2

    @property
    def cost(self) -> float:
        return self.split_cost * len(self.splits)

    def place(self, split: Split) -> dict[str, Any]:
        """The columns that name one of its splits in a table of results."""
        return {"dataset": self.name, "repeat": split.repeat, "fold": split.fold}

    def staged_in(self, cache: Path) -> Path:
        return cache / "tables" / (self.stream.staged if self.stream else self.fingerprint)

    def load(
        self, cache: Path, names: bool = False
    ) -> tuple["pd.DataFrame", list[tuple[np.ndarray, np.ndarray]]]:
        """The table, and each split's training and test rows.

        Its columns are x0, x1 and so on, then `TARGET`. With `names` they have their real names.
        """
        import pandas as pd  # Late, so that a worker imports only what its engine needs.

        folder = self.staged_in(cache)
        with np.load(folder / ROWS_FILE) as rows:
            kept = [self.stream.split] if self.stream else [split.name for split in self.splits]
            pairs = [(rows[f"{name}_train"], rows[f"{name}_test"]) for name in kept]
        if self.stream:
            pairs = self._requests(*pairs[0], self.stream.seed)
        table = pd.read_feather(folder / TABLE_FILE)
        table.columns = list(self.columns) if names and self.columns else table.columns
        return table, pairs

    def truth(self, cache: Path) -> dict[str, np.ndarray]:
        """The target, and each split's test rows."""
        table, pairs = self.load(cache)
        tested = {split.name: test for split, (_, test) in zip(self.splits, pairs, strict=True)}
        return {TARGET: np.array(table[TARGET].tolist()), **tested}

    def _requests(
        self, train: np.ndarray, test: np.ndarray, seed: int
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Every stream goes round the rows in one order, so that their answers can be compared."""
        ends = np.cumsum([split.n_test for split in self.splits])
        # Unlike a `Generator`, this draws the same in a variant's own release of NumPy.
        order = np.resize(np.random.RandomState(seed).permutation(test), ends[-1])
        return [(train, rows) for rows in np.split(order, ends[:-1])]


def task_of(problem_type: str) -> str:
    return "regression" if problem_type == "regression" else "classification"


def longest_first(datasets: list[Dataset]) -> list[Dataset]:
    return sorted(datasets, key=lambda d: d.cost, reverse=True)
