"""`harness prefetch` gets what a run needs, and `dry_run=true` says what that would be."""

from collections.abc import Callable

from harness import suites
from harness.acceleration.compiler import NO_COMPILER, has_c_compiler
from harness.assets.downloads import DownloadError
from harness.assets.official_pool import fetch_pool, pool_file
from harness.assets.weights import find_weights
from harness.commands.results import Result
from harness.config.models import arms, has_custom_engine, model_of, spec_for
from harness.errors import InputError, Status, tell
from harness.plan import (
    column_listing,
    settle_weights,
    uses_official_pool,
)
from harness.plan.code import find_code, is_built, untested_releases
from harness.plurals import counted
from harness.running.devices import choose_devices
from harness.schema import Config, Model
from harness.suites.listing import Listing


def prefetch(config: Config) -> Result:
    """Gets all that it can: one service being away is no reason to skip the others."""
    listings = suites.select(config)
    steps: dict[str, Callable[[], object]] = {
        "Sources": lambda: find_code(config),
        "Weights": lambda: _fetch_weights(config),
        "Tables": lambda: suites.prepare(config, listings),
    }
    if uses_official_pool(config, listings) and not config.pool:
        steps["Elo pool"] = lambda: fetch_pool(config.cache(), config.limits)
    result = Result("")
    for name, step in steps.items():
        tell(f"{name}: fetching what is missing.")
        try:
            fetched = step()
            result.text += f"{name}: ready{f' ({fetched})' if isinstance(fetched, str) else ''}\n"
        except (InputError, DownloadError) as error:
            result.text += f"{name}: MISSING. {error}\n"
            result.status = Status.BAD_INPUT
    return result


def _fetch_weights(config: Config) -> str:
    """`auto` may have fallen back to seeded weights, which a bare "ready" would hide."""
    return ", ".join(dict.fromkeys(each.kind for each in settle_weights(config).values()))


def dry_run(config: Config) -> Result:
    listings = suites.select(config)
    if not any(x.openml_task or x.entry for x in listings) and (
        config.subset or listings[0].user_file
    ):
        datasets = {dataset.name: dataset for dataset in suites.prepare(config, listings)}
        listings = [x for x in listings if x.name in datasets]
        for listing in listings:
            listing.splits = len(datasets[listing.name].splits)
    counts = [min(x.splits, suites.max_splits(config) or x.splits) for x in listings if x.splits]
    models = [model_of(config, each) for each in arms(config).values()]
    models = models if config.models else [config.model]
    unknown = " and those of unlisted tasks" if len(counts) < len(listings) else ""
    for variant in arms(config).values():
        model = model_of(config, variant)
        check = None if has_custom_engine(model) else spec_for(model).check
        if check and not (variant.has_source or variant.requirements or variant.python):
            check(model)
    missing = _missing(config, listings)
    lines = [
        f"Suite: {config.suite.name} ({config.suite.label} data)",
        f"Plan: {counted(len(listings), 'dataset')}, {counted(sum(counts), 'split')}{unknown}",
        f"Variants: {', '.join(arms(config))}",
        *(f"Model: {_described(model)}" for model in models),
        f"Protocol: {config.protocol}",
        f"Weights: {', '.join(dict.fromkeys(model.weights for model in models))}",
        f"GPUs: {_gpus(config)}",
        *column_listing(listings).splitlines(),
        *(f"Warning: {each}" for each in (*untested_releases(config), *_lacks_of_the_node(config))),
        "Missing (`harness prefetch` gets them):" if missing else "Missing: nothing",
        *(f"  {line}" for line in missing),
    ]
    return Result("\n".join(lines) + "\n")


def _described(model: Model) -> str:
    spec = spec_for(model)
    return f"{model.name} ({spec.title})" + f", predicting by {model.inference}" * bool(spec.ways)


def _lacks_of_the_node(config: Config) -> list[str]:
    is_local = config.launcher == "local"
    if is_local and choose_devices(config.gpus, config.cpu_workers)[0].gpu:
        needs_triton = spec_for(config.model).has_graphs
        return [f"{NO_COMPILER}."] if needs_triton and not has_c_compiler() else []
    return []


def _gpus(config: Config) -> str:
    if config.launcher == "slurm":
        return f"{config.slurm.gpus_per_task} for each Slurm job"
    devices = choose_devices(config.gpus, config.cpu_workers)
    names = ", ".join(device.name for device in devices if device.gpu)
    return names or f"none; {len(devices)} CPU worker(s)"


def _missing(config: Config, listings: list[Listing]) -> list[str]:
    models = (model_of(config, variant) for variant in arms(config).values())
    lacking = dict.fromkeys(model.name for model in models if not find_weights(model))
    missing = [f"the pretrained weights of {name}" for name in lacking]
    for name, variant in arms(config).items():
        if not is_built(config, variant):
            missing.append(f"the build of {name}'s source")
    missing += (
        line
        for each in listings[:1]
        if each.openml
        for line in each.openml.lacks(suites.tasks_of(listings))
    )
    if (
        uses_official_pool(config, listings)
        and not config.pool
        and not pool_file(config.cache()).exists()
    ):
        missing.append("TabArena's results, for Elo")
    return missing
