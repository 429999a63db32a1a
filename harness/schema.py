"""The config keys of every run. Each suite and model adds its own in a subclass."""

import enum
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Interval

PROBLEM_TYPES = ("binary", "multiclass", "regression")
AUTO = "auto"
MAX_VARIANTS = 32
"""A GPU holds a worker for each."""


class OneOf:
    """`Literal`, which OmegaConf cannot read, in a form that it skips and pydantic checks."""

    def __init__(self, *allowed: object) -> None:
        self._allowed = list(allowed)

    def __get_pydantic_core_schema__(self, *_: object) -> dict[str, Any]:
        return {"type": "nullable", "schema": {"type": "literal", "expected": self._allowed}}


Count = Annotated[int, Interval(gt=0, lt=10**9)]
Seconds = Annotated[float, Interval(gt=0, lt=10**9)]
Seed = Annotated[int, Interval(ge=0, lt=2**32)]
Share = Annotated[float, Interval(ge=0, lt=2**32)]

TEXT, TEXTS = {"typed as": "text"}, {"typed as": "a list of texts"}
"""For a field's `metadata`: its value is taken as it is typed, and not by Hydra's grammar."""


class GraphMode(enum.StrEnum):
    NONE = "none"
    NETWORK = "network"
    FULL = "full"


class WeightsKind(enum.StrEnum):
    PRETRAINED = "pretrained"
    SEEDED = "seeded"
    FOLDER = "folder"
    OWN = "own"
    """Whatever the engine loads by itself."""


class Protocol(enum.StrEnum):
    OUTER = "outer"
    """One fit on all training rows."""
    BAGGED = "bagged"
    """The leaderboard's: eight fits, each of which predicts the rows that it left out."""
    REQUESTS = "requests"
    """`harness latency`'s: one fit, then a stream of requests."""


@dataclass(kw_only=True)
class Suite:
    name: str = "tabarena"
    label: str = field(default="official", metadata=TEXT)
    """What kind of data this is. Every figure carries it."""
    default_weights: str = "pretrained"
    metric: str | None = None
    """One of AutoGluon's. By default TabArena's: `roc_auc`, `log_loss` or `rmse`."""

    @property
    def data(self) -> str:
        return self.label


@dataclass(kw_only=True)
class SplitSuite(Suite):
    """One whose splits the harness makes."""

    repeats: Count | None = None
    """Of 3-fold splits. By default 10 under 2,500 rows, else 3."""
    seed: Seed = 0


@dataclass(kw_only=True)
class Model:
    name: str = ""
    """A folder of harness/models, or the dotted name of a module that holds a `SPEC`."""
    size: str | None = None
    """For a model that has several. By default its first."""
    inference: str | None = None
    """The way to predict, for a model that has several. By default its first."""
    weights: str = field(default="", metadata=TEXT)
    """`pretrained`, `seeded`, a folder, `own` to leave them to the engine, or `auto`."""
    revision: str | None = None
    """Of the pretrained weights on the hub. By default the one in the model's spec."""
    seed: Seed = 0
    """Of seeded weights."""
    engine: str | None = None
    """The dotted name of a class to run in place of the model's own."""
    package: str | None = None
    """The package whose branches and releases are compared. By default the model's own."""
    params: dict[str, Any] = field(default_factory=dict)
    """For the model itself, as in `model.params.max_depth=4`."""

    def check(self, key: str) -> None:
        """Raises `InputError` for what the annotations cannot rule out. `key` names it."""

    def as_run(self, on_gpu: bool) -> dict[str, Any]:
        """The settings, with those filled in that depend on the device."""
        return vars(self)


@dataclass(kw_only=True)
class Variant:
    """A source, a graph mode and settings. With no source given, it is the installed package."""

    graph: Annotated[str, OneOf(*map(str, GraphMode))] = "none"
    """What is replayed: `none`, `network` or `full`."""
    fused: bool = False
    """Runs the model's blocks on fused kernels."""
    release: str | None = field(default=None, metadata=TEXT)
    repo: str | None = field(default=None, metadata=TEXT)
    ref: str | None = field(default=None, metadata=TEXT)
    tree: str | None = field(default=None, metadata=TEXT)
    """A working tree, uncommitted changes included."""
    model: dict[str, Any] = field(default_factory=dict)
    """Model keys in which it differs from the run's."""
    env: dict[str, str] = field(default_factory=dict, metadata=TEXT)
    """Environment variables of its workers."""
    threads: Count | None = None
    requirements: list[str] = field(default_factory=list, metadata=TEXTS)
    """Its own versions of dependencies, as pip takes them."""
    python: str | None = field(default=None, metadata=TEXT)
    """Its own interpreter."""

    @property
    def has_source(self) -> bool:
        return bool(self.release or self.repo or self.tree)


@dataclass(kw_only=True)
class Gates:
    tolerance: Share = 0.0
    """The largest absolute difference allowed in a prediction. 0 asks for equal bits."""
    relative_tolerance: Share = 0.0
    """Allows this share of the baseline's value on top of `tolerance`."""
    max_error_increase: Share | None = None
    """0.01 fails a candidate whose error is over 1% higher. Its bits may then differ."""
    max_slowdown: Share | None = None
    """0.05 fails a candidate that takes over 5% longer to predict, or to fit and predict."""
    max_fit_slowdown: Share | None = None
    """The same for the fit alone."""
    max_memory_increase: Share | None = None
    """0.1 fails a candidate whose peak memory on some dataset is over 10% higher."""
    noise_margin: Share = 0.05
    """With one replicate, how far an interval must stay from 1.0 to be called a change."""
    resolution: Share = 0.02
    """`replicates=auto` may stop once no change can be larger than this."""

    @property
    def has_tolerance(self) -> bool:
        return bool(self.tolerance or self.relative_tolerance)

    @property
    def judges_by_error(self) -> bool:
        return self.max_error_increase is not None and not self.has_tolerance


@dataclass(kw_only=True)
class Latency:
    rows: list[Count] = field(default_factory=lambda: [1, 8, 64, 512])
    """Of a request. Each size gets a stream, and a mixed stream draws from all."""
    mixed_up_to: Annotated[int, Interval(gt=1, le=128)] | None = None
    """Has the mixed stream draw from every size up to this."""
    requests: Annotated[int, Interval(gt=0, le=10_000)] = 200
    """In each stream."""
    warm_up: bool = False
    """Shows every variant each of a stream's sizes first, untimed."""
    seed: Seed = 0


@dataclass(kw_only=True)
class Limits:
    split_s: Seconds = 1800.0
    """A worker that takes longer over one split counts as hung."""
    start_s: Seconds = 900.0
    replicates_s: Seconds = 600.0
    """`replicates=auto` starts no replicate that it expects to end past this."""
    download_stall_s: Seconds = 20.0
    """A download that brings nothing for this long is stopped."""
    download_attempts: Count = 3


@dataclass(kw_only=True)
class Slurm:
    partition: str | None = None
    gpus_per_task: Annotated[int, OneOf(0, 1)] = 1
    """0 runs on CPUs."""
    cpus_per_task: Count = 8
    mem_gb: int = 64
    """Left out if `sbatch` asks for memory in any way."""
    timeout_min: Count = 240
    max_parallel: Count = 64
    sbatch: dict[str, Any] = field(default_factory=dict)
    """Further sbatch options, such as `+slurm.sbatch.account=NAME`."""


@dataclass(kw_only=True)
class Config:
    suite: Suite = field(default_factory=Suite)
    datasets: list[str] | None = field(default=None, metadata=TEXTS)
    """Names from the suite. By default all."""
    subset: Any = None
    """One of TabArena's, such as `lite` or `tiny`, or a list of them that must all hold."""
    max_splits: Count | None = None
    """Per dataset, counted from its first."""
    protocol: Annotated[str, OneOf(*map(str, Protocol))] = "outer"
    """`outer` fits once; `bagged`, as the leaderboard does, on eight folds."""
    latency: Latency = field(default_factory=Latency)
    baseline: str = "eager"
    """By default the first of the model's own variants."""
    candidates: list[str] = field(default_factory=list)
    """The variants to set against the baseline."""
    variants: dict[str, Variant] = field(default_factory=dict)
    allow_same_code: bool = False
    """Lets two different refs or trees hold the same code."""
    pass_same_code: bool = False
    """Ends at once with status 0 if every candidate holds the baseline's code."""
    replicates: int | str = 1
    """Fresh processes in which each variant is timed, or `auto` for as many as it takes."""
    model: Model = field(default_factory=Model)
    models: list[str] | None = field(default=None, metadata=TEXTS)
    """To rank against each other: options of `model`, TabArena's methods or dotted names."""
    check_ways: bool = False
    """Also checks, untimed, the ways to predict that are not timed. `compare` turns it on."""
    threads: Count | None = None
    """Of each worker. By default $OMP_NUM_THREADS, else its cores: at most 4 beside a GPU."""
    gpus: list[int] | None = None
    """Positions among the visible GPUs. By default all; `[]` runs on the CPU."""
    cpu_workers: Count = 1
    """Datasets at a time where there is no GPU."""
    launcher: Annotated[str, OneOf("local", "slurm")] = "local"
    """`local` or `slurm`."""
    slurm: Slurm = field(default_factory=Slurm)
    pool: str | None = field(default=None, metadata=TEXT)
    """A file of results by split, in TabArena's format, to score against."""
    steps: Count | None = None
    """For `history`: time so many commits first, then only those around each change."""
    references: bool = True
    """False leaves the Elo pool's reference models to `harness references`."""
    gates: Gates = field(default_factory=Gates)
    limits: Limits = field(default_factory=Limits)
    out: str | None = field(default=None, metadata=TEXT)
    """The run folder. An existing one is resumed."""
    cache_dir: str | None = field(default=None, metadata=TEXT)
    """By default $HARNESS_CACHE, else ~/.cache/tabarena-harness."""
    dry_run: bool = False
    """Prints the plan and what is missing, offline."""

    def cache(self) -> Path:
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "tabarena-harness"
        chosen = self.cache_dir or os.environ.get("HARNESS_CACHE")
        return Path(chosen or home).expanduser().absolute()
