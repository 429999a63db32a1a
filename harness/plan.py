"""Everything settled before a worker starts: the datasets, the weights and each variant's code."""

import dataclasses
import importlib.util
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import disk, suites
from harness.assets.openml_cache import OpenMLCache
from harness.assets.sources import DISTRIBUTION, Source, find_source
from harness.assets.weights import Weights, fetch_weights
from harness.config import Config, GraphMode, Variant
from harness.engines.protocol import Setup
from harness.errors import InputError
from harness.models.base import spec_of
from harness.models.settings import has_custom_engine, model_of, record_of
from harness.store.records import Experiment, PoolKind, SourceRecord, VariantRecord
from harness.suites.listing import Listing


class SameCode(InputError):
    def __init__(self, finding: str) -> None:
        super().__init__(
            f"{finding}. Commit your change, or compare WORKTREE. To measure noise, add "
            "allow_same_code=true; to let a change to the docs pass in CI, pass_same_code=true."
        )
        self.finding = finding


class NothingChanged(SameCode):
    """Every candidate is the baseline."""


@dataclass
class Plan:
    experiment: Experiment
    setups: list[Setup]
    columns: str
    """How each column of the user's own files was read."""


def arms(config: Config) -> dict[str, Variant]:
    """The baseline, then the candidates. A baseline among these runs again, in its own worker."""
    chosen = {config.baseline: config.variants[config.baseline]}
    for name in config.candidates:
        arm = f"{name}_again" if name == config.baseline else name
        if arm in chosen:
            raise InputError(f"The name {arm} is taken by the baseline's second run. Rename it.")
        chosen[arm] = config.variants[name]
    return chosen


def uses_official_pool(listings: list[Listing]) -> bool:
    return all(listing.published for listing in listings)


def column_listing(listings: list[Listing]) -> str:
    return "".join(
        f"Columns of {listing.name!r}:\n" + "".join(f"  {line}\n" for line in listing.columns)
        for listing in listings
        if listing.columns
    )


def fetch_tasks(config: Config, listings: list[Listing]) -> None:
    if tasks := [listing.openml_task for listing in listings if listing.openml_task]:
        OpenMLCache(config.suite.server).fetch(tasks, config.limits)


def make_plan(config: Config, on_gpu: bool) -> Plan:
    listings = suites.select(config)
    early = all(listing.user_file for listing in listings)
    datasets = suites.prepare(config, listings) if early else None
    setups = make_setups(config)
    fetch_tasks(config, listings)
    datasets = datasets or suites.prepare(config, listings)
    for setup in setups:
        assert setup.weights is not None
        setup.weights.require({dataset.problem_type for dataset in datasets}, setup.model)

    variants = {setup.name: _record(setup, on_gpu) for setup in setups}
    model, weights = variants[config.baseline].model, variants[config.baseline].weights
    assert model is not None and weights is not None
    for variant in variants.values():
        variant.model = None if variant.model == model else variant.model
        variant.weights = None if variant.weights == weights else variant.weights
    experiment = Experiment(
        suite=config.suite.name,
        data=config.suite.label if config.suite.tasks is None else "OpenML",
        pool=PoolKind.OFFICIAL if uses_official_pool(listings) else PoolKind.REFERENCES,
        model=model,
        weights=weights,
        variants=variants,
        datasets=datasets,
        gates=config.gates,
        on_gpu=on_gpu,
        replicates=config.replicates,
        replicates_budget_s=config.limits.replicates_s,
    )
    _check_error_gate(experiment)
    return Plan(experiment, setups, column_listing(listings))


def make_setups(config: Config) -> list[Setup]:
    variants = arms(config)
    sources = find_sources(variants, config)
    _refuse_same_code(variants, sources, config)
    weights, setups = settle_weights(config), []
    for name, variant in variants.items():
        model = model_of(config, variant)
        assert model.engine is not None
        code = variant.graph, sources[name], weights[name]
        threads = variant.threads or config.threads
        settings = variant.env, threads, variant.fused
        setups.append(Setup(name, model.engine, config.cache(), model, *code, *settings))
    return setups


def settle_weights(config: Config) -> dict[str, Weights]:
    """By variant. Each choice is settled once, so that `auto` comes out the same for all."""
    settled: dict[tuple[Any, ...], Weights] = {}
    found = {}
    for name, variant in arms(config).items():
        model = model_of(config, variant)
        choice = model.name, model.size, model.weights, model.revision, model.seed
        if choice not in settled:
            settled[choice] = fetch_weights(model, config.limits)
        found[name] = settled[choice]
    return found


def find_sources(variants: dict[str, Variant], config: Config) -> dict[str, Source | None]:
    # Each is resolved once, so that a branch that moves meanwhile is one commit for all its arms.
    resolved: dict[tuple[Any, ...], Source | None] = {}
    found: dict[str, Source | None] = {}
    for name, variant in variants.items():
        model = model_of(config, variant)
        place = variant.release, variant.repo, variant.ref, variant.tree
        if not variant.has_source and not spec_of(model.name).needs_sdm:
            found[name] = None
            continue
        if place not in resolved:
            resolved[place] = find_source(variant, config.cache())
        found[name] = resolved[place]
        if found[name] is None and not has_custom_engine(model):
            raise InputError(
                f"{DISTRIBUTION} is not installed. Install it, or give {name} a source."
            )
    return found


def _refuse_same_code(
    variants: dict[str, Variant], sources: dict[str, Source | None], config: Config
) -> None:
    from_git = {n: s for n, s in sources.items() if s and (variants[n].ref or variants[n].tree)}
    twins = {}
    for a, b in itertools.combinations(from_git, 2):
        settings = [
            dataclasses.replace(variants[n], repo=None, ref=None, tree=None) for n in (a, b)
        ]
        alike = settings[0] == settings[1] and variants[a] is not variants[b]
        if alike and from_git[a].has_files_of(from_git[b]):
            labels = (f"{name} ({from_git[name].label})" for name in (a, b))
            twins[a, b] = f"{' and '.join(labels)} hold the same code"
    if twins and not config.allow_same_code:
        baseline, *candidates = variants
        unchanged = all((baseline, name) in twins for name in candidates)
        raise (NothingChanged if unchanged else SameCode)(next(iter(twins.values())))


def _check_error_gate(experiment: Experiment) -> None:
    seeded = any(map(experiment.is_seeded, experiment.candidates))
    if seeded and experiment.gates.max_error_increase is not None:
        raise InputError(
            "gates.max_error_increase needs trained weights, and this run's are seeded. "
            "Give model.weights=pretrained or a folder, or use gates.relative_tolerance."
        )


def _record(setup: Setup, on_gpu: bool) -> VariantRecord:
    assert setup.weights is not None
    return VariantRecord(
        graph=GraphMode(setup.graph),
        source=setup.source.identity() if setup.source else SourceRecord(setup.engine, None, None),
        fused=setup.fused or None,
        graphcache_sha256=None if setup.graph == GraphMode.NONE else _sha256_of("graphcache"),
        acceleration_sha256=_sha256_of("harness.acceleration")
        if setup.fused or setup.graph == GraphMode.FULL
        else None,
        model=record_of(setup.model, on_gpu),
        weights=setup.weights.identity(),
        env=setup.env or None,
        threads=setup.threads,
    )


def _sha256_of(package: str) -> str:
    spec = importlib.util.find_spec(package)  # Importing it would import torch.
    assert spec is not None and spec.origin is not None
    return disk.code_sha256(Path(spec.origin).parent)
