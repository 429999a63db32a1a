"""What `accelerate` leaves out, and the one warning that each reason gets."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping

from graphcache import GraphCacheWarning, LayoutStats, State

MADE_FOR = "structured-data-models 0.4.0"


class NotCovered(Exception):
    """The model's own code runs in place of a kernel. The message is the reason."""


class Omissions:
    def __init__(self, warn: bool = True, made_for: str | None = MADE_FOR) -> None:
        self.reasons: dict[str, str] = {}
        """By part, the latest reason why it was left out."""
        self._warn = warn
        self._made_for = f" accelerate was made for {made_for}." if made_for else ""
        self._told: set[str] = set()
        self._untold: dict[str, dict[str, None]] = {}
        self._depth = 0

    def note(self, part: str, reason: str) -> None:
        self.reasons[part] = reason
        if self._warn and reason not in self._told:
            self._untold.setdefault(reason, {})[part] = None
            self._tell()

    @contextlib.contextmanager
    def gathered(self) -> Iterator[None]:
        """Holds the warnings back, so that the parts with one reason share one warning."""
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
        self._tell()

    def _tell(self) -> None:
        while self._untold and not self._depth:
            reason = next(iter(self._untold))
            first, *others = self._untold.pop(reason)
            self._told.add(reason)
            more = f" and {len(others)} more like it" if others else ""
            warnings.warn(
                f"accelerate leaves out {first}{more}: {reason}. The model's own code runs "
                f"there, with the same results.{self._made_for}",
                GraphCacheWarning,
                stacklevel=2,
            )


def declined(name: str, reason: str, calls: int = 0) -> LayoutStats:
    return LayoutStats(name, state=State.DECLINED, reason=reason, calls=calls)


def fused_stats(name: str, fused: int, passed: Mapping[str, int]) -> list[LayoutStats]:
    """`passed` counts the calls that the model's own code answered, by reason."""
    kept = [LayoutStats(name, state=State.KEPT, reason="fused", calls=fused)] if fused else []
    return kept + [declined(name, reason, calls) for reason, calls in passed.items()]
