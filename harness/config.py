"""Every config key, with its type and its meaning."""

import enum
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.errors import InputError

PROBLEM_TYPES = ("binary", "multiclass", "regression")
PRECISIONS = ("fp16", "bf16", "fp32")
ATTENTION_KERNELS = ("auto", "flash", "cudnn")
AUTO = "auto"
MAX_VARIANTS = 32
"""A GPU holds a worker for each."""
_MAX_REPLICATES = 100
# With these, a variant would leave its GPU or its source.
_OWN_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "PYTHONPATH")


class GraphMode(enum.StrEnum):
    NONE = "none"
    NETWORK = "network"
    FULL = "full"


class Inference(enum.StrEnum):
    """The ways to predict. They differ in what counts as fitting."""

    FITTED_RECIPE = "fitted_recipe"
    STATELESS = "stateless"
    KV_CACHE = "kv_cache"


@dataclass(kw_only=True)
class Suite:
    name: str = "tabarena"
    label: str = "official"
    """What kind of data this is. Every figure carries it."""
    default_weights: str = "pretrained"
    manifest: str | None = None
    """A CSV file that lists tables."""
    table: str | None = None
    """A single table, in place of a manifest."""
    target: str | None = None
    """The single table's column to predict."""
    problem_type: str | None = None
    """For a single table. Inferred where that is unambiguous."""
    repeats: int | None = None
    """Of 3-fold splits that the harness makes. By default 10 under 2,500 rows, else 3."""
    seed: int = 0
    decimal: str | None = None
    """`point` or `comma`, for a text file whose numbers read both ways."""
    date_order: str | None = None
    """`dmy`, `mdy` or `ymd`, for a text file whose dates read in several ways."""
    encoding: str | None = None
    """Of text files. By default it is detected."""
    tasks: list[int] | None = None
    """OpenML task ids to run in place of TabArena's."""
    server: str = "https://www.openml.org/api/v1/xml"


@dataclass(kw_only=True)
class Model:
    name: str = ""
    """A folder of harness/models, or the dotted name of a module that holds a `SPEC`."""
    size: str | None = None
    """By default the model's first."""
    num_estimators: int = 8
    estimator_batch_size: int | None = None
    """By default derived from the device's total memory."""
    weights: str = "pretrained"
    """`pretrained`, `seeded`, a folder, `own` to leave them to the engine, or `auto`."""
    revision: str | None = None
    """Of the pretrained weights on the hub. By default the one in the model's spec."""
    seed: int = 0
    """Of seeded weights."""
    inference: str = "fitted_recipe"
    """The way to predict: `fitted_recipe`, `stateless` or `kv_cache`."""
    precision: str | None = None
    """`fp16`, `bf16` or `fp32`. By default fp16 on a GPU, and fp32 on a CPU."""
    attention: str = "auto"
    """The attention kernel: `auto`, `flash` or `cudnn`."""
    engine: str | None = None
    """The dotted name of a class to run in place of the model's own."""


@dataclass(kw_only=True)
class Variant:
    """A source, a graph mode and settings. With no source given, it is the installed package."""

    graph: str = "none"
    """What is replayed: `none`, `network` or `full`."""
    fused: bool = False
    """Runs the model's blocks on fused kernels."""
    release: str | None = None
    repo: str | None = None
    ref: str | None = None
    tree: str | None = None
    """A working tree, uncommitted changes included."""
    model: dict[str, Any] = field(default_factory=dict)
    """Model keys in which it differs from the run's."""
    env: dict[str, str] = field(default_factory=dict)
    """Environment variables of its workers."""
    threads: int | None = None

    @property
    def has_source(self) -> bool:
        return bool(self.release or self.repo or self.tree)


@dataclass(kw_only=True)
class Gates:
    tolerance: float = 0.0
    """The largest absolute difference allowed in a prediction. 0 asks for equal bits."""
    relative_tolerance: float = 0.0
    """Allows this share of the baseline's value on top of `tolerance`."""
    max_error_increase: float | None = None
    """0.01 fails a candidate whose error is over 1% higher. Its bits may then differ."""
    max_slowdown: float | None = None
    """0.05 fails a candidate that takes over 5% longer to predict, or to fit and predict."""
    max_fit_slowdown: float | None = None
    """The same for the fit alone."""
    max_memory_increase: float | None = None
    """0.1 fails a candidate whose peak memory on some dataset is over 10% higher."""
    noise_margin: float = 0.05
    """With one replicate, how far an interval must stay from 1.0 to be called a change."""
    resolution: float = 0.02
    """`replicates=auto` may stop once no change can be larger than this."""

    @property
    def has_tolerance(self) -> bool:
        return bool(self.tolerance or self.relative_tolerance)

    @property
    def judges_by_error(self) -> bool:
        return self.max_error_increase is not None and not self.has_tolerance


@dataclass(kw_only=True)
class Limits:
    split_s: float = 1800.0
    """A worker that takes longer over one split counts as hung."""
    start_s: float = 900.0
    replicates_s: float = 600.0
    """`replicates=auto` starts no replicate that it expects to end past this."""
    download_stall_s: float = 20.0
    """A download that brings nothing for this long is stopped."""
    download_attempts: int = 3


@dataclass(kw_only=True)
class Slurm:
    partition: str | None = None
    gpus_per_task: int = 1
    """0 runs on CPUs."""
    cpus_per_task: int = 8
    mem_gb: int = 64
    timeout_min: int = 240
    max_parallel: int = 64
    sbatch: dict[str, Any] = field(default_factory=dict)
    """Further sbatch options, such as `+slurm.sbatch.account=NAME`."""


@dataclass(kw_only=True)
class Config:
    suite: Suite = field(default_factory=Suite)
    datasets: list[str] | None = None
    """Names from the suite. By default all."""
    max_splits: int | None = None
    """Per dataset, counted from its first."""
    baseline: str = "eager"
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
    check_ways: bool = False
    """Also checks, untimed, the ways to predict that are not timed. `compare` turns it on."""
    threads: int | None = None
    """Of each worker. By default its cores, and at most 4 beside a GPU."""
    gpus: list[int] | None = None
    """Positions among the visible GPUs. By default all; `[]` runs on the CPU."""
    cpu_workers: int = 1
    """Datasets at a time where there is no GPU."""
    launcher: str = "local"
    """`local` or `slurm`."""
    slurm: Slurm = field(default_factory=Slurm)
    references: bool = True
    """False leaves the Elo pool's reference models to `harness references`."""
    gates: Gates = field(default_factory=Gates)
    limits: Limits = field(default_factory=Limits)
    out: str | None = None
    """The run folder. An existing one is resumed."""
    cache_dir: str | None = None
    """By default $HARNESS_CACHE, else ~/.cache/tabarena-harness."""
    dry_run: bool = False
    """Prints the plan and what is missing, offline."""

    def cache(self) -> Path:
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "tabarena-harness"
        chosen = self.cache_dir or os.environ.get("HARNESS_CACHE")
        return Path(chosen or home).expanduser().absolute()


def validate(config: Config) -> None:
    suite, limits = config.suite, config.limits
    _one_of("launcher", config.launcher, ("local", "slurm"))
    _one_of("suite.problem_type", suite.problem_type, PROBLEM_TYPES)
    _one_of("suite.decimal", suite.decimal, ("point", "comma"))
    _one_of("suite.date_order", suite.date_order, ("dmy", "mdy", "ymd"))
    _one_of("slurm.gpus_per_task", config.slurm.gpus_per_task, (0, 1))
    positive = {
        "max_splits": config.max_splits,
        "cpu_workers": config.cpu_workers,
        "suite.repeats": suite.repeats,
        "threads": config.threads,
        **{f"limits.{name}": value for name, value in vars(limits).items()},
    }
    for key, value in positive.items():
        _positive(key, value)
    not_negative = {f"gates.{name}": value for name, value in vars(config.gates).items()}
    for key, value in {**not_negative, "suite.seed": suite.seed}.items():
        _not_negative(key, value)
    for key in ("datasets", "gpus", "candidates"):
        values = getattr(config, key) or []
        if len(set(map(str, values))) < len(values):
            raise InputError(f"{key}={values} names one entry twice: name each once.")
    if config.replicates not in (AUTO, *range(1, _MAX_REPLICATES + 1)):
        raise InputError(f"replicates={config.replicates}: give 1 to {_MAX_REPLICATES}, or auto.")
    if config.datasets == []:
        raise InputError("datasets=[] selects nothing: name a dataset, or leave the key out.")
    if suite.name != "files" and (suite.manifest or suite.table):
        raise InputError("suite.manifest= and suite.table= need suite=files.")
    for name in (config.baseline, *config.candidates):
        _validate_variant(name, config.variants)


def validate_model(model: Model, key: str) -> None:
    """What holds for every model. `key` is where these settings were given."""
    _one_of(f"{key}.inference", model.inference, tuple(Inference))
    _one_of(f"{key}.precision", model.precision, PRECISIONS)
    _one_of(f"{key}.attention", model.attention, ATTENTION_KERNELS)
    _positive(f"{key}.num_estimators", model.num_estimators)
    _positive(f"{key}.estimator_batch_size", model.estimator_batch_size)
    _not_negative(f"{key}.seed", model.seed)


def _validate_variant(name: str, variants: dict[str, Variant]) -> None:
    if name not in variants:
        raise InputError(
            f"There is no variant {name!r}. Choose from {', '.join(variants)}, "
            f"or define it, as in +variants.{name}.graph=full."
        )
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
        raise InputError(f"Variant {name!r}: use up to 40 letters, digits, '_' and '-' as a name.")
    variant = variants[name]
    _one_of(f"variants.{name}.graph", variant.graph, tuple(GraphMode))
    _positive(f"variants.{name}.threads", variant.threads)
    for variable in variant.env:
        if variable in _OWN_VARIABLES or not variable.isidentifier():
            raise InputError(
                f"variants.{name}.env.{variable}: give a variable's name, "
                f"and none of {', '.join(_OWN_VARIABLES)}, which the harness sets."
            )
    sources = sum(bool(source) for source in (variant.release, variant.repo, variant.tree))
    if sources > 1 or bool(variant.repo) != bool(variant.ref):
        raise InputError(f"variants.{name}: give one source: release, tree, or repo with ref.")


def _positive(key: str, value: float | None) -> None:
    if value is not None and not 0 < value < 1e9:
        raise InputError(f"{key}={value}: give a number above 0.")


def _not_negative(key: str, value: float | None) -> None:
    if value is not None and not 0 <= value < 2**32:
        raise InputError(f"{key}={value}: give a number from 0 up to 2^32.")


def _one_of(key: str, value: object, allowed: tuple[object, ...]) -> None:
    if value is not None and value not in allowed:
        raise InputError(f"{key}={value}: choose from {', '.join(map(str, allowed))}.")
