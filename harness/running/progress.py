"""A progress bar whose time left allows for the long tables going first."""

import contextlib
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Self

from tqdm import tqdm

from harness.dataset import Dataset


class Progress:
    def __init__(self, title: str, datasets: list[Dataset]) -> None:
        self._done: Counter[str] = Counter()
        self._splits = sum(len(dataset.splits) for dataset in datasets)
        self._running: list[str] = []
        self._lock = threading.Lock()
        self._bar = tqdm(
            desc=title,
            total=sum(dataset.cost for dataset in datasets) + 1e-6,  # Rounding must not pass it.
            bar_format="{desc} |{bar:24}| {elapsed} so far, {remaining} left{postfix}",
            postfix="starting workers",
            mininterval=0.2 if sys.stderr.isatty() else 30,
            miniters=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    @contextlib.contextmanager
    def in_flight(self, dataset: Dataset) -> Iterator[None]:
        self._running.append(dataset.name)
        self.advance(dataset, 0)
        try:
            yield
        finally:
            self._running.remove(dataset.name)

    def advance(self, dataset: Dataset, splits: int = 1) -> None:
        with self._lock:
            # A job may begin a dataset again, without the variants that it is too large for.
            splits = min(splits, len(dataset.splits) - self._done[dataset.name])
            self._done[dataset.name] += splits
            names = ", ".join(repr(name)[1:-1][:20] for name in self._running)
            self._bar.set_postfix_str(f"{self._done.total()}/{self._splits} splits: {names}", False)
            self._bar.update(splits * dataset.split_cost)

    def rewind(self, dataset: Dataset) -> None:
        self.advance(dataset, -self._done[dataset.name])
