"""Says in a few words what a variant is: its code, how it ran, and its own settings."""

from harness.reporting.wording import model_name
from harness.schema import GraphMode
from harness.scores.summary import Summary
from harness.store.schema import canonical

_GRAPHS = {
    GraphMode.NETWORK: "network replayed",
    GraphMode.FULL: "whole call replayed",
}
_PACKAGES_SHOWN = 3


def described(summary: Summary, name: str) -> str:
    return ", ".join([*_code(summary, name), *_how(summary, name), *_own_settings(summary, name)])


def _code(summary: Summary, name: str) -> list[str]:
    variant, model = summary.variants[name], summary.model_of(name)
    source, named = variant.source, []
    if source.code_sha256 and variant.ran_source:
        # A model with ways of its own has one package, and its name says which.
        is_known = source.package is None or model.facts.ways
        named.append(source.label if is_known else f"{source.package} {source.label}")
    elif variant.outside_sha256:
        named.append(f"code {variant.outside_sha256[:12]}")
    versions = _versions(summary, name, all_imported=not named)
    versions.pop(str(source.package), None)
    return named + [f"{package} {version}" for package, version in versions.items()] or [
        source.label
    ]


def _versions(summary: Summary, name: str, all_imported: bool) -> dict[str, str]:
    """Those in which some variant's environment is its own."""
    variant = summary.variants[name]
    own = [each.environment for each in summary.variants.values() if each.environment]
    known = dict(variant.packages or {})
    if not own:
        return known if all_imported else {}
    for environment in own:
        known |= environment.usual if environment is not variant.environment else {}
    if variant.environment:
        known |= variant.environment.packages
    shown = (package for each in own for package in list(each.packages)[:_PACKAGES_SHOWN])
    return {package: known[package] for package in shown if package in known}


def _how(summary: Summary, name: str) -> list[str]:
    """Only what ran is said to have run."""
    variant, model = summary.variants[name], summary.model_of(name)
    if variant.graph is GraphMode.NONE and not variant.fused:
        return ["as it is"] * (
            model.facts.has_graphs and variant.ran_source and model.facts.is_built_in
        )
    if not variant.saw_graphs or not summary.on_gpu:
        asked = [f"graph={variant.graph}"] * (variant.graph is not GraphMode.NONE)
        return [f"asked for {' and '.join(asked + ['fused'] * bool(variant.fused))}"]
    return [*filter(None, [_GRAPHS.get(variant.graph)]), *["fused"] * bool(variant.fused)]


def _own_settings(summary: Summary, name: str) -> list[str]:
    variant, own, base = summary.variants[name], summary.model_of(name), summary.model
    found = [model_name(own)] if model_name(own) != model_name(base) else []
    for key in {**base.keys, **own.keys} if own.name == base.name else own.keys:
        if key != "size" and own.keys.get(key) != base.keys.get(key):
            found.append(f"{key}={own.keys.get(key)}")
    theirs = base.params or {}
    found += [
        f"{key}={value}"
        for key, value in (own.params or {}).items()
        if key not in theirs or canonical(value) != canonical(theirs[key])
    ]
    if weights := variant.weights:
        found.append(
            f"weights={weights.kind}" + ("" if weights.seed is None else f" {weights.seed}")
        )
    found += [f"{variable}={value}" for variable, value in (variant.env or {}).items()]
    return found + ([f"threads={variant.threads}"] if variant.threads else [])
