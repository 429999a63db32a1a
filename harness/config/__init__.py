"""From a command line to a checked `Config`. Workers import the schema alone."""

from harness.config.schema import (
    AUTO,
    MAX_VARIANTS,
    PROBLEM_TYPES,
    Config,
    Gates,
    GraphMode,
    Limits,
    Model,
    Protocol,
    Suite,
    Variant,
    WeightsKind,
)

__all__ = [
    "AUTO", "MAX_VARIANTS", "PROBLEM_TYPES", "Config", "Gates", "GraphMode", "Limits", "Model",
    "Protocol", "Suite", "Variant", "WeightsKind",
]  # fmt: skip
