"""Everything settled before a worker starts: the datasets, the weights and each variant's code."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness import suites
from harness.assets import weights as assets
from harness.config.models import arms, model_of, spec_for
from harness.dataset import Dataset, task_of
from harness.engine import Setup, Weights
from harness.errors import InputError, tell
from harness.plan.code import Code, find_code, refuse_same_code
from harness.plan.records import variant_record
from harness.schema import Config, Protocol
from harness.store.experiment import Experiment, PoolKind
from harness.suites import subsets
from harness.suites.listing import Listing
from harness.suites.pools import read_given_pool
from harness.suites.streams import streams_of

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class Plan:
    experiment: Experiment
    setups: list[Setup]
    columns: str
    """How each column of the user's own files was read."""
    given_pool: "pd.DataFrame | None" = None


def uses_official_pool(config: Config, listings: list[Listing]) -> bool:
    return config.protocol != Protocol.REQUESTS and all(listing.published for listing in listings)


def column_listing(listings: list[Listing]) -> str:
    return "".join(
        f"Columns of {listing.name!r}:\n" + "".join(f"  {line}\n" for line in listing.columns)
        for listing in listings
        if listing.columns
    )


def make_plan(config: Config, on_gpu: bool) -> Plan:
    listings = suites.select(config)
    early = all(listing.user_file for listing in listings)
    datasets = suites.prepare(config, listings) if early else None
    codes = find_code(config)
    refuse_same_code(config, {name: code.source for name, code in codes.items()})
    weights = settle_weights(config)
    setups = [_setup(name, config, code, weights[name]) for name, code in codes.items()]
    datasets, skipped = predictable(config, datasets or suites.prepare(config, listings))
    if config.protocol == Protocol.REQUESTS:
        if config.suite.metric or config.pool:
            raise InputError("Requests take no suite.metric and no pool. Leave that key out.")
        datasets = [stream for table in datasets for stream in streams_of(table, config.latency)]
    for setup in setups:
        assets.require(weights[setup.name], {each.problem_type for each in datasets}, setup.model)

    variants = {
        each.name: variant_record(each, codes[each.name].environment, on_gpu) for each in setups
    }
    model, held = variants[config.baseline].model, variants[config.baseline].weights
    assert model is not None and held is not None
    for variant in variants.values():
        variant.model = None if variant.model == model else variant.model
        variant.weights = None if variant.weights == held else variant.weights
    experiment = Experiment(
        suite=config.suite.name,
        data=config.suite.data,
        pool=PoolKind.OFFICIAL if uses_official_pool(config, listings) else PoolKind.REFERENCES,
        model=model,
        weights=held,
        variants=variants,
        datasets=datasets,
        gates=config.gates,
        on_gpu=on_gpu,
        replicates=config.replicates,
        replicates_budget_s=config.limits.replicates_s,
        protocol=Protocol(config.protocol),
        skipped=skipped,
        pool_file=config.pool and Path(config.pool).name,
        subset=subsets.named(config.subset) or None,
        suite_size=len(suites.listed(config)) if config.datasets else None,
    )
    _check_error_gate(experiment)
    pool = read_given_pool(config.pool, experiment.suite, datasets) if config.pool else None
    return Plan(experiment, setups, column_listing(listings), pool)


def predictable(config: Config, datasets: list[Dataset]) -> tuple[list[Dataset], list[str]]:
    """The datasets that every variant can predict, and the names of the others."""
    tasks = (set(spec_for(model_of(config, each)).tasks) for each in arms(config).values())
    shared = set.intersection(*tasks)
    skipped = {
        d.name: task_of(d.problem_type) for d in datasets if task_of(d.problem_type) not in shared
    }
    why = f"the model is not set up for {' or '.join(sorted({*skipped.values()}))}"
    if len(skipped) == len(datasets):
        raise InputError(
            f"No table is left: {why}. Give it an estimator for that, or other tables."
        )
    if skipped:
        tell(f"Skipping {', '.join(skipped)}: {why}.")
    return [dataset for dataset in datasets if dataset.name not in skipped], list(skipped)


def settle_weights(config: Config) -> dict[str, Weights]:
    """By variant. Each choice is settled once, so that `auto` comes out the same for all."""
    settled: dict[tuple[Any, ...], Weights] = {}
    found = {}
    for name, variant in arms(config).items():
        model = model_of(config, variant)
        choice = model.name, model.size, model.weights, model.revision, model.seed
        if choice not in settled:
            settled[choice] = assets.fetch_weights(model, config.limits)
        found[name] = settled[choice]
    return found


def _setup(name: str, config: Config, code: Code, weights: Weights) -> Setup:
    variant = arms(config)[name]
    model = model_of(config, variant)
    return Setup(
        name=name,
        engine=str(model.engine),
        cache=config.cache(),
        model=model,
        graph=variant.graph,
        source=code.source,
        weights=weights,
        env=variant.env,
        threads=variant.threads or config.threads,
        fused=variant.fused,
        protocol=config.protocol,
        python=None if code.environment.is_own else code.environment.python,
    )


def _check_error_gate(experiment: Experiment) -> None:
    seeded = any(map(experiment.is_seeded, experiment.candidates))
    if seeded and experiment.gates.max_error_increase is not None:
        raise InputError(
            "gates.max_error_increase needs trained weights, and this run's are seeded. "
            "Give model.weights=pretrained or a folder, or use gates.relative_tolerance."
        )
