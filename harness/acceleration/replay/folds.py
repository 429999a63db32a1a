"""Tells from the training tables so far whether the announced calls will share a layout."""

import enum
from collections.abc import Hashable
from typing import Any

from harness.acceleration.upstream import tables

# A level with no more rows than this is likely to be absent from another fold.
_RARE_ROWS = 3
_MAX_GROUPS = 256


class Likeness(enum.Enum):
    UNKNOWN = enum.auto()
    SAME = enum.auto()
    """Said of a group's first call alone, since the caches see it for themselves later."""
    OTHER_LEVELS = enum.auto()


class Folds:
    def __init__(self) -> None:
        self._schemas: dict[Hashable, set[Hashable]] = {}
        """By group, and two at most."""
        self._announced: set[Hashable] | None = None

    def announce(self, group: Hashable) -> None:
        if len(self._schemas) >= _MAX_GROUPS and group not in self._schemas:
            del self._schemas[next(iter(self._schemas))]
        self._announced = self._schemas.setdefault(group, set())

    def see(self, context: Any) -> Likeness:
        seen = self._announced
        if seen is None or not tables.is_plain(context):
            return Likeness.UNKNOWN
        is_first = not seen
        if len(seen) < 2:
            seen.add(tables.schema(context))
        if is_first:
            is_rare = tables.rarest_level(context) <= _RARE_ROWS
            return Likeness.OTHER_LEVELS if is_rare else Likeness.SAME
        return Likeness.OTHER_LEVELS if len(seen) > 1 else Likeness.UNKNOWN
