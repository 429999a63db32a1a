"""How a trace says which part of a split an event belongs to."""

from dataclasses import dataclass, field
from typing import Any

PHASE, STAGE, MODULE = "phase: ", "stage: ", "module: "

Place = tuple[Any, str, str]
"""A class or a module, the name of one of its functions, and the label for calls of that."""


@dataclass
class Labels:
    phases: list[Place]
    """What the clocks cover. The rest of a split is left out of the profile."""
    stages: list[Place] = field(default_factory=list)
