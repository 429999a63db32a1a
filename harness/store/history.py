"""What `harness history` remembers from one run to the next."""

from dataclasses import dataclass, field
from typing import Any

FILE = "history.json"


@dataclass
class Ledger:
    anchor: str
    """The commit that every other takes turns with."""
    settings: dict[str, Any]
    codes: dict[str, str] = field(default_factory=dict)
    """The hash of what a commit's files build to, by the hash of those files."""
    points: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each build's ratios to the anchor."""
    steps: dict[str, list[str]] = field(default_factory=dict)
    """What changed between two builds that were timed against each other."""
    conditions: dict[str, str] = field(default_factory=dict)
    """Each card, data and weights that it has run on, with a fuller sentence."""
    format_version: int = 1
