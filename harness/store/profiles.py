"""What `harness profile` records, in a run folder's profile/profile.json."""

from dataclasses import dataclass

from harness.store.experiment import Experiment

FOLDER = "profile"


@dataclass
class StageCost:
    phase: str
    stage: str
    host_ms: float = 0.0
    waiting_ms: float = 0.0
    """For the device. It is no part of `host_ms`."""
    device_ms: float = 0.0
    launches: int = 0
    synchronisations: int = 0


@dataclass
class Cost:
    name: str
    operator: str
    module: str
    """Or the stage, outside any module."""
    calls: int
    ms: float


@dataclass
class CallProfile:
    stages: list[StageCost]
    kernels: list[Cost]
    on_host: list[Cost]


@dataclass
class VariantProfile:
    first: CallProfile
    warm: CallProfile


@dataclass
class Profile:
    experiment: Experiment
    device: str
    datasets: dict[str, dict[str, VariantProfile]]
    """By dataset, then by variant."""
