"""A progress bar over splits, whose time left allows for the long tables going first."""

import contextlib
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Self

from tqdm import tqdm

from harness.dataset import Dataset

_NAMES_WIDTH = 60


class Progress:
    def __init__(self, title: str, datasets: list[Dataset]) -> None:
        self._done: Counter[str] = Counter()
        self._cost_left = sum(dataset.cost for dataset in datasets)
        self._first: tuple[float, float] | None = None
        self._running: list[str] = []
        self._left = "?"
        self._lock = threading.Lock()
        self._bar = tqdm(
            desc=title,
            total=sum(len(dataset.splits) for dataset in datasets),
            bar_format="{desc} |{bar:24}| {n}/{total} splits, {elapsed} so far{postfix}",
            postfix="starting workers",
            mininterval=0.2 if sys.stderr.isatty() else 30,
            miniters=1,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    @contextlib.contextmanager
    def in_flight(self, dataset: Dataset) -> Iterator[None]:
        with self._lock:
            self._running.append(dataset.name)
            self._describe(refresh=True)
        try:
            yield
        finally:
            with self._lock:
                self._running.remove(dataset.name)
                self._describe(refresh=False)

    def advance(self, dataset: Dataset, splits: int = 1) -> None:
        with self._lock:
            # A job may begin a dataset again, without the variants that it is too large for.
            splits = min(splits, len(dataset.splits) - self._done[dataset.name])
            self._done[dataset.name] += splits
            self._cost_left -= splits * dataset.split_cost
            # Counted from the first split's end, to leave the workers' start out of the pace.
            self._first = self._first or (time.monotonic(), self._cost_left)
            since, cost_then = self._first
            if cost_then > self._cost_left:
                pace = (time.monotonic() - since) / (cost_then - self._cost_left)
                self._left = tqdm.format_interval(max(pace * self._cost_left, 0))
            self._describe(refresh=False)
            self._bar.update(splits)

    def rewind(self, dataset: Dataset) -> None:
        if self._done[dataset.name]:
            self.advance(dataset, -self._done[dataset.name])

    def _describe(self, refresh: bool) -> None:
        width = max(_NAMES_WIDTH // max(len(self._running), 1), 8)
        names = (repr(name)[1:-1][:width] for name in self._running)
        self._bar.set_postfix_str(", ".join([f"{self._left} left", *names]), refresh=refresh)
