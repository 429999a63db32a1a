"""Each variant's interpreter, and its copy of the model's package."""

import dataclasses
import itertools
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from harness.assets.environments import Environment, find_environment
from harness.assets.sources import Sources, content_sha256
from harness.config.models import arms, has_custom_engine, model_of, spec_for
from harness.engine import Source
from harness.errors import InputError
from harness.schema import Config, Model, Variant
from harness.spec import Package
from harness.store.schema import canonical


class SameCode(InputError):
    def __init__(self, finding: str) -> None:
        super().__init__(
            f"{finding}. Commit your change, or compare WORKTREE. To measure noise, add "
            "allow_same_code=true; to let a change to the docs pass in CI, pass_same_code=true."
        )
        self.finding = finding


class NothingChanged(SameCode):
    """Every candidate is the baseline."""


@dataclass(frozen=True)
class Code:
    environment: Environment
    source: Source | None


def find_code(config: Config) -> dict[str, Code]:
    # Each is resolved once, so that a branch that moves meanwhile is one commit for all its arms.
    resolved: dict[str, Code] = {}
    found = {}
    for name, variant in arms(config).items():
        model = model_of(config, variant)
        place = variant.release, variant.repo, variant.ref, variant.tree
        key = repr((place, variant.requirements, variant.python, _package(model, variant)))
        found[name] = resolved[key] = resolved.get(key) or code_of(config, variant)
    return found


def code_of(config: Config, variant: Variant) -> Code:
    environment, model = find_environment(variant, config.cache()), model_of(config, variant)
    assert environment is not None
    if (package := _package(model, variant)) is None:
        return Code(environment, None)
    sources = Sources(package, config.cache(), environment)
    source = sources.find(variant)
    if source is None and (model.package or not has_custom_engine(model)):
        raise InputError(
            f"{package} is not installed. Give the variant a source, or install it: "
            f"{environment.install_command(sources.distribution)}"
        )
    return Code(environment, source)


def is_built(config: Config, variant: Variant) -> bool:
    """Without the network."""
    if (environment := find_environment(variant, config.cache(), build=False)) is None:
        return False
    package = _package(model_of(config, variant), variant)
    if package is None or not variant.has_source:
        return True
    return Sources(package, config.cache(), environment, build=False).find(variant) is not None


def untested_releases(config: Config) -> list[str]:
    """A sentence for each installed or chosen release that its engine was not tested with."""
    found = []
    for variant in arms(config).values():
        package = _package(model_of(config, variant), variant)
        environment = find_environment(variant, config.cache(), build=False)
        if not (package and package.tested and environment) or variant.repo or variant.tree:
            continue
        version = variant.release or environment.installed(str(package))
        if version and not SpecifierSet(package.tested).contains(version, prereleases=True):
            found.append(f"{package} {version} is outside the tested releases ({package.tested}).")
    return list(dict.fromkeys(found))


def _package(model: Model, variant: Variant) -> Package | None:
    spec = spec_for(model)
    if model.package:
        is_specs = spec.package and model.package in (
            spec.package.distribution,
            spec.package.module,
        )
        return spec.package if is_specs else Package(model.package)
    if variant.has_source and spec.package is None:
        raise InputError(
            f"Say which package of {spec.title} this source holds, with model.package=NAME."
        )
    return spec.package


def refuse_same_code(config: Config, sources: dict[str, Source | None]) -> None:
    variants = arms(config)
    from_git = {n: s for n, s in sources.items() if s and (variants[n].ref or variants[n].tree)}
    content = {name: content_sha256(source) for name, source in from_git.items()}
    twins = {}
    for a, b in itertools.combinations(from_git, 2):
        settings = [
            dataclasses.replace(variants[n], repo=None, ref=None, tree=None) for n in (a, b)
        ]
        alike = canonical(settings[0]) == canonical(settings[1]) and variants[a] is not variants[b]
        if alike and content[a] == content[b]:
            labels = (f"{name} ({from_git[name].label})" for name in (a, b))
            twins[a, b] = f"{' and '.join(labels)} hold the same code"
    if twins and not config.allow_same_code:
        baseline, *candidates = variants
        unchanged = all((baseline, name) in twins for name in candidates)
        if stale := [source.label for source in from_git.values() if source.unreachable]:
            raise InputError(
                f"The remote cannot be reached, so it is not known whether the code has changed "
                f"since {stale[0]}. Connect, or give commits."
            )
        raise (NothingChanged if unchanged else SameCode)(next(iter(twins.values())))
