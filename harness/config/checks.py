"""What makes a config wrong: a value out of range, keys at odds, or a key that would do nothing."""

import dataclasses
import functools
import re
from collections.abc import Collection, Iterator
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import TypeAdapter, ValidationError

from harness.errors import InputError
from harness.schema import AUTO, Config, Protocol, Variant

_MAX_REPLICATES = 100
# With these, a variant would leave its GPU or its source.
_OWN_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "PYTHONPATH")
_adapter: Any = functools.cache(TypeAdapter)


def check_ranges(node: Any, prefix: str = "") -> None:
    """Against the schema's annotations. `prefix` is where these keys were given."""
    try:
        _adapter(type(node)).validate_python(dataclasses.asdict(node))
    except ValidationError as error:
        first = error.errors()[0]
        key, rule = (
            ".".join(map(str, first["loc"])),
            first["msg"].replace("Input should", "it must"),
        )
        raise InputError(f"{prefix}{key}={first['input']}: {rule}.") from None


def validate(config: Config) -> None:
    check_ranges(config)
    for key in ("datasets", "gpus", "candidates"):
        values = getattr(config, key) or []
        if len(set(map(str, values))) < len(values):
            raise InputError(f"{key}={values} names one entry twice: name each once.")
    if config.replicates not in (AUTO, *range(1, _MAX_REPLICATES + 1)):
        raise InputError(f"replicates={config.replicates}: give 1 to {_MAX_REPLICATES}, or auto.")
    if not (config.latency.rows or config.latency.mixed_up_to):
        raise InputError("latency.rows=[] leaves no stream: give sizes, or latency.mixed_up_to.")
    if config.datasets == []:
        raise InputError("datasets=[] selects nothing: name a dataset, or leave the key out.")
    check_ranges(config.suite, "suite.")
    for name in (config.baseline, *config.candidates):
        _check_variant(name, config.variants)


def idle_keys(config: Config, typed: Collection[str]) -> Iterator[str]:
    """Notices of keys that do nothing in this run, though they would in another like it."""
    running = {config.baseline, *config.candidates}
    models = [vars(config.model) | config.variants[name].model for name in running]
    weights = {model["weights"] for model in models}
    needs = {
        "slurm": (config.launcher == "slurm", "launcher=slurm"),
        "latency": (config.protocol == Protocol.REQUESTS, "`harness latency`"),
        "gpus": (config.launcher == "local", "launcher=local"),
        "cpu_workers": (config.launcher == "local", "launcher=local"),
        "model.seed": (bool(weights & {"seeded", AUTO, "own"}), "model.weights=seeded"),
        "model.revision": (bool(weights & {"pretrained", AUTO, "own"}), "pretrained weights"),
        "gates.resolution": (config.replicates == AUTO, "replicates=auto"),
        "limits.replicates_s": (config.replicates == AUTO, "replicates=auto"),
        "gates.noise_margin": (config.replicates in (1, AUTO), "a single replicate"),
        **{
            f"variants.{name}": (name in running, f"{name} in baseline= or candidates=")
            for name in config.variants
        },
    }
    for key in typed:
        for start, (applies, what) in needs.items():
            if not applies and f"{key}.".startswith(f"{start}."):
                yield f"Warning: {key} does nothing in this run. It needs {what}."


def _check_variant(name: str, variants: dict[str, Variant]) -> None:
    if name not in variants:
        raise InputError(
            f"There is no variant {name!r}. Choose from {', '.join(variants)}, "
            f"or define it, as in +variants.{name}.threads=1."
        )
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
        raise InputError(f"Variant {name!r}: use up to 40 letters, digits, '_' and '-' as a name.")
    variant = variants[name]
    for variable in variant.env:
        if variable in _OWN_VARIABLES or not variable.isidentifier():
            raise InputError(
                f"variants.{name}.env.{variable}: give a variable's name, "
                f"and none of {', '.join(_OWN_VARIABLES)}, which the harness sets."
            )
    sources = sum(bool(source) for source in (variant.release, variant.repo, variant.tree))
    if sources > 1 or bool(variant.repo) != bool(variant.ref):
        raise InputError(f"variants.{name}: give one source: release, tree, or repo with ref.")
    for requirement in variant.requirements:
        try:
            Requirement(requirement)
        except InvalidRequirement:
            raise InputError(
                f"variants.{name}.requirements: {requirement!r} is no requirement. "
                "Give a name with its version, as in [torch==2.12]."
            ) from None
