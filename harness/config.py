"""Every config key, with its type and its meaning."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.errors import InputError

GRAPH_MODES = ("none", "network", "full")
PROBLEM_TYPES = ("binary", "multiclass", "regression")


@dataclass(kw_only=True)
class Suite:
    name: str = "tabarena"
    label: str = "official"
    """What kind of data this is. Every figure carries it."""
    default_weights: str = "pretrained"
    manifest: str | None = None
    table: str | None = None
    """A single table, in place of a manifest."""
    target: str | None = None
    problem_type: str | None = None
    """For a single table. Inferred where that is unambiguous."""
    repeats: int | None = None
    """Of 3-fold splits that the harness makes. By default 10 under 2,500 rows, else 3."""
    seed: int = 0
    decimal: str | None = None
    """`point` or `comma`, for a text file whose numbers read both ways."""
    date_order: str | None = None
    """`dmy` or `mdy`, for a text file whose dates read both ways."""
    encoding: str | None = None
    """Of text files that are not UTF-8, UTF-16 or Windows-1252."""
    tasks: list[int] | None = None
    """OpenML task ids to run in place of TabArena's."""
    server: str = "https://www.openml.org/api/v1/xml"


@dataclass(kw_only=True)
class Model:
    size: str = "small"
    num_estimators: int = 8
    estimator_batch_size: int | None = None
    """By default derived from the device's total memory."""
    weights: str = "pretrained"
    """`pretrained`, `seeded`, a folder, or `auto`: pretrained if they download, else seeded."""
    seed: int = 0
    """Of seeded weights."""
    engine: str = "harness.engines.kumo.KumoEngine"


@dataclass(kw_only=True)
class Variant:
    """A source and a graph mode. With no source given, it is the installed package."""

    graph: str = "none"
    release: str | None = None
    repo: str | None = None
    ref: str | None = None
    tree: str | None = None
    """A working tree, uncommitted changes included."""


@dataclass(kw_only=True)
class Gates:
    tolerance: float = 0.0
    """The largest absolute difference allowed in a prediction. 0 asks for equal bits."""
    max_slowdown: float | None = None
    """0.05 fails a candidate that takes over 5% longer."""
    noise_margin: float = 0.05
    """How far an interval must stay from 1.0 to be called faster or slower."""


@dataclass(kw_only=True)
class Limits:
    split_s: float = 1800.0
    """A worker that takes longer over one split counts as hung."""
    start_s: float = 900.0
    download_stall_s: float = 20.0
    """A download that brings nothing for this long is stopped."""
    download_attempts: int = 2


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
    max_splits: int | None = None
    """Per dataset, counted from its first."""
    baseline: str = "eager"
    candidates: list[str] = field(default_factory=list)
    variants: dict[str, Variant] = field(default_factory=dict)
    allow_same_code: bool = False
    """Lets two different refs or trees hold the same code."""
    model: Model = field(default_factory=Model)
    gpus: list[int] | None = None
    """Positions among the visible GPUs. By default all; `[]` runs on the CPU."""
    cpu_workers: int = 1
    """Datasets at a time where there is no GPU."""
    launcher: str = "local"
    slurm: Slurm = field(default_factory=Slurm)
    references: bool = True
    """False leaves the Elo pool's reference models to `harness references`."""
    gates: Gates = field(default_factory=Gates)
    limits: Limits = field(default_factory=Limits)
    out: str | None = None
    cache_dir: str | None = None
    """By default $HARNESS_CACHE, else ~/.cache/tabarena-harness."""
    dry_run: bool = False

    def cache(self) -> Path:
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "tabarena-harness"
        chosen = self.cache_dir or os.environ.get("HARNESS_CACHE")
        return Path(chosen or home).expanduser().absolute()


def validate(config: Config) -> None:
    suite, model, limits = config.suite, config.model, config.limits
    _one_of("model.size", model.size, ("small", "medium", "large"))
    _one_of("launcher", config.launcher, ("local", "slurm"))
    _one_of("suite.problem_type", suite.problem_type, PROBLEM_TYPES)
    _one_of("suite.decimal", suite.decimal, ("point", "comma"))
    _one_of("suite.date_order", suite.date_order, ("dmy", "mdy"))
    _one_of("slurm.gpus_per_task", config.slurm.gpus_per_task, (0, 1))
    positive = {
        "max_splits": config.max_splits,
        "cpu_workers": config.cpu_workers,
        "suite.repeats": suite.repeats,
        "model.num_estimators": model.num_estimators,
        "model.estimator_batch_size": model.estimator_batch_size,
        **{f"limits.{name}": value for name, value in vars(limits).items()},
    }
    for key, value in positive.items():
        if value is not None and not 0 < value < 1e9:
            raise InputError(f"{key}={value}: give a number above 0.")
    not_negative = {f"gates.{name}": value for name, value in vars(config.gates).items()}
    for key, value in {**not_negative, "suite.seed": suite.seed, "model.seed": model.seed}.items():
        if value is not None and not 0 <= value < 2**32:
            raise InputError(f"{key}={value}: give a number from 0 up to 2^32.")
    for key in ("datasets", "gpus", "candidates"):
        values = getattr(config, key) or []
        if len(set(map(str, values))) < len(values):
            raise InputError(f"{key}={values} names one entry twice: name each once.")
    if config.datasets == []:
        raise InputError("datasets=[] selects nothing: name a dataset, or leave the key out.")
    if suite.name != "files" and (suite.manifest or suite.table):
        raise InputError("suite.manifest= and suite.table= need suite=files.")
    for name in (config.baseline, *config.candidates):
        _validate_variant(name, config.variants)


def _validate_variant(name: str, variants: dict[str, Variant]) -> None:
    if name not in variants:
        raise InputError(
            f"There is no variant {name!r}. Choose from {', '.join(variants)}, "
            f"or define it, as in +variants.{name}.graph=full."
        )
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
        raise InputError(f"Variant {name!r}: use up to 40 letters, digits, '_' and '-' as a name.")
    variant = variants[name]
    _one_of(f"variants.{name}.graph", variant.graph, GRAPH_MODES)
    sources = sum(bool(source) for source in (variant.release, variant.repo, variant.tree))
    if sources > 1 or bool(variant.repo) != bool(variant.ref):
        raise InputError(f"variants.{name}: give one source: release, tree, or repo with ref.")


def _one_of(key: str, value: object, allowed: tuple[object, ...]) -> None:
    if value is not None and value not in allowed:
        raise InputError(f"{key}={value}: choose from {', '.join(map(str, allowed))}.")
