"""What every handle that `accelerate` returns can do."""

import abc
import itertools
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from graphcache import GraphCache, LayoutStats, Payback, State
from harness.acceleration.omissions import Omissions

FUSED = "fused kernels"
"""Their part in `stats()`."""
# A replay is several times quicker, so with no hint a capture is soon worth its risk.
POLICY = Payback(max_loss=0.25)
MAX_SIZES = 128
"""Of a warm-up. A cache keeps 256 layouts, and a prediction may bring more than one."""
_WARM_UP_CALLS, _STEADY_CALLS, _MANY_CALLS = 10, 3, 10**6


class Row(NamedTuple):
    part: str
    got: str
    in_the_way: str = ""


class Handle(abc.ABC):
    misfit: str | None = None
    """Why the model was left as it was, if nothing of `accelerate` fits it."""

    def __init__(self, model: Any, omissions: Omissions) -> None:
        self._model, self._omissions = model, omissions

    @property
    def left_out(self) -> dict[str, str]:
        """By part, why the model's own code runs there."""
        return {str(part): reason for part, reason in self._omissions.reasons.items()}

    @property
    @abc.abstractmethod
    def caches(self) -> dict[str, GraphCache]:
        """By the part of the model that each serves."""

    @abc.abstractmethod
    def fused_stats(self) -> list[LayoutStats]:
        """`kept` for what ran fused, and `declined` for what was left out."""

    @abc.abstractmethod
    def expect(self, calls: int, group: Hashable = None) -> None:
        """Announces how many calls or predictions are to come, as `GraphCache.expect` does."""

    @abc.abstractmethod
    def clear(self) -> None:
        """Frees the graphs, and forgets every measurement and hint."""

    @abc.abstractmethod
    def remove(self) -> None:
        """Frees the graphs, and leaves the model as it was, with whatever it has been fitted on."""

    def stats(self) -> dict[str, list[LayoutStats]]:
        """Each part's layouts, and what was decided for them."""
        found = {part: cache.stats() for part, cache in self.caches.items()}
        return {part: each for part, each in (found | {FUSED: self.fused_stats()}).items() if each}

    def warm_up(self, example: Any, rows: Iterable[int]) -> None:
        """Captures a graph for each of these row counts, before any request has to wait for it.

        `example` is a request, whose rows are cut or repeated, or a function that makes one of so
        many rows.
        """
        counts = sorted(set(rows), reverse=True)  # The smaller ones fit into the largest's memory.
        if not counts or counts[-1] < 1 or len(counts) > MAX_SIZES:
            raise ValueError(f"rows must be 1 to {MAX_SIZES} row counts, each of 1 or more")
        try:
            for count in counts:
                totals = [self._replays()]
                while len(totals) <= _WARM_UP_CALLS and not _is_steady(totals):
                    self.expect(_MANY_CALLS, ("warm-up", count))
                    self._request(_resized(example, count))
                    if torch.cuda.is_initialized():
                        torch.cuda.synchronize()  # A cache reads only the timings that have ended.
                    totals.append(self._replays())
        finally:
            self.expect(0)

    def __repr__(self) -> str:
        alike = Counter(row._replace(part=_family(row.part)) for row in self._all_rows())
        rows = [x._replace(part=f"{x.part} x{n}") if n > 1 else x for x, n in alike.items()]
        if not rows:
            return self.misfit or "Nothing is accelerated yet: no call has run on a GPU."
        rows.insert(0, Row("part", "got", "in the way"))
        part, got = (max(len(row[column]) for row in rows) for column in (0, 1))
        return "\n".join(f"{x.part:{part}}  {x.got:{got}}  {x.in_the_way}".rstrip() for x in rows)

    @abc.abstractmethod
    def _request(self, rows: Any) -> Any:
        """Predicts them, as traffic will."""

    @abc.abstractmethod
    def _rows(self) -> Iterator[Row]:
        """Those of replay."""

    def _all_rows(self) -> Iterator[Row]:
        yield from self._rows()
        for each in self.fused_stats():
            is_fused = each.state is State.KEPT
            yield (
                Row(each.layout, "fused") if is_fused else Row(each.layout, "nothing", each.reason)
            )

    def _replays(self) -> int:
        return sum(cache.replays for cache in self.caches.values())


def row_of(part: str, cache: GraphCache, extras: Sequence[str] = ()) -> Row:
    layouts = cache.stats()
    graphs = sum(each.state in (State.TRIAL, State.KEPT) for each in layouts)
    if graphs:
        return Row(part, ", ".join([f"{graphs} graph{'s' * (graphs > 1)}", *extras]))
    reasons = cache.bypassed.copy()
    for each in layouts:
        reasons[each.reason] += each.calls
    why = max(reasons, key=reasons.__getitem__, default="has not repeated enough")
    return Row(part, ", ".join(extras) or "nothing", why)


def _family(part: str) -> str:
    return re.sub(r"\.\d+\b", ".*", part)


def _is_steady(totals: list[int]) -> bool:
    """Whether the latest calls have all replayed, and the same parts."""
    latest = totals[-_STEADY_CALLS - 1 :]
    replays = {after - before for before, after in itertools.pairwise(latest)}
    return len(totals) > _STEADY_CALLS and len(replays) == 1 and replays != {0}


def _resized(example: Any, count: int) -> Any:
    if callable(example):
        return example(count)
    if not len(example):
        raise ValueError("the example has no rows")
    if isinstance(
        example, torch.Tensor
    ):  # Indexing would give a table's empty parts other strides.
        repeats = -(-count // len(example))
        return (torch.cat([example] * repeats) if repeats > 1 else example)[:count]
    return getattr(example, "iloc", example)[[row % len(example) for row in range(count)]]
