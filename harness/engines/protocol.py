"""A released import path of `harness.engine`."""

from harness.config import Model
from harness.dataset import Dataset
from harness.engine import ChecksWays, Engine, NamesStages, Setup, Source, Weights
from harness.profiling.labels import Labels

__all__ = [
    "ChecksWays", "Dataset", "Engine", "Labels", "Model", "NamesStages", "Setup", "Source",
    "Weights",
]  # fmt: skip
