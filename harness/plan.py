"""Everything settled before a worker starts: the datasets, the weights and each variant's code."""

import dataclasses
import importlib.util
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import disk, suites
from harness.assets.openml_cache import OpenMLCache
from harness.assets.sources import Source, find_source
from harness.assets.weights import fetch_weights
from harness.config import Config, Variant
from harness.engines.protocol import Setup
from harness.errors import InputError
from harness.store.records import Experiment
from harness.suites.listing import Listing


@dataclass
class Plan:
    experiment: Experiment
    setups: list[Setup]


def arms(config: Config) -> dict[str, Variant]:
    """The baseline, then the candidates. A baseline among these runs again, in its own worker."""
    chosen = {config.baseline: config.variants[config.baseline]}
    for name in config.candidates:
        arm = f"{name}_again" if name == config.baseline else name
        if arm in chosen:
            raise InputError(f"The name {arm} is taken by the baseline's second run. Rename it.")
        chosen[arm] = config.variants[name]
    return chosen


def uses_official_pool(config: Config) -> bool:
    return config.suite.name == "tabarena" and config.suite.tasks is None


def fetch_tasks(config: Config, listings: list[Listing]) -> None:
    if tasks := [listing.openml_task for listing in listings if listing.openml_task]:
        OpenMLCache(config.suite.server).fetch(tasks, config.limits)


def make_plan(config: Config, on_gpu: bool) -> Plan:
    listings = suites.select(config)
    # Mistakes in the user's own files are found before anything is downloaded or built.
    datasets = suites.prepare(config, listings) if config.suite.name == "files" else None
    variants = arms(config)
    sources = find_sources(variants, config)
    _refuse_same_code(variants, sources, config)
    weights = fetch_weights(config)
    fetch_tasks(config, listings)
    datasets = datasets or suites.prepare(config, listings)
    weights.require({dataset.problem_type for dataset in datasets})

    model = dataclasses.asdict(config.model)
    del model["weights"], model["seed"]
    experiment = Experiment(
        suite=config.suite.name,
        data=config.suite.label if config.suite.tasks is None else "OpenML",
        pool="official" if uses_official_pool(config) else "references",
        model={**model, "precision": "fp16" if on_gpu else "fp32"},
        weights=weights.identity(),
        variants={name: _identity(variant, sources[name]) for name, variant in variants.items()},
        datasets=datasets,
        gates=config.gates,
    )
    cache, engine = config.cache(), config.model.engine
    setups = [
        Setup(name, engine, cache, config.model, variant.graph, sources[name], weights)
        for name, variant in variants.items()
    ]
    return Plan(experiment, setups)


def find_sources(variants: dict[str, Variant], config: Config) -> dict[str, Source]:
    # Each is resolved once, so that a branch that moves meanwhile is one commit for all its arms.
    named = {name: dataclasses.astuple(variant)[1:] for name, variant in variants.items()}
    found: dict[tuple[Any, ...], Source] = {}
    for name, variant in variants.items():
        if named[name] not in found:
            source = find_source(variant, config.cache())
            assert source is not None
            found[named[name]] = source
    return {name: found[named[name]] for name in variants}


def _refuse_same_code(
    variants: dict[str, Variant], sources: dict[str, Source], config: Config
) -> None:
    for a, b in itertools.combinations(variants, 2):
        from_git = all(variants[name].ref or variants[name].tree for name in (a, b))
        two_runs_of_one = variants[a] is variants[b] or variants[a].graph != variants[b].graph
        same_code = sources[a].code_sha256 == sources[b].code_sha256
        if from_git and same_code and not two_runs_of_one and not config.allow_same_code:
            raise InputError(
                f"{a} ({sources[a].label}) and {b} ({sources[b].label}) hold the same code. "
                "Commit your change, or compare WORKTREE. "
                "To measure noise, add allow_same_code=true."
            )


def _identity(variant: Variant, source: Source) -> dict[str, Any]:
    identity: dict[str, Any] = {"graph": variant.graph, "source": source.identity()}
    if variant.graph != "none":
        spec = importlib.util.find_spec("graphcache")  # Importing it would import torch.
        assert spec is not None and spec.origin is not None
        identity["graphcache_sha256"] = disk.code_sha256(Path(spec.origin).parent)
    return identity
