"""A variant's model settings: the run's, its own on top, and its spec's defaults for the rest."""

import dataclasses
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from harness.config import keys
from harness.config.checks import check_ranges
from harness.errors import InputError
from harness.schema import Config, GraphMode, Model, Protocol, Suite, Variant, WeightsKind
from harness.spec import ACCELERATED, ModelSpec, spec_of

# These mean something else, or nothing, to another model.
_NOT_INHERITED = {"name", "engine", "size", "revision", "package", "params"}
_OF_WEIGHTS = {"weights": WeightsKind.OWN.value, "revision": None, "seed": 0}


def spec_for(model: Model) -> ModelSpec:
    """With all that follows from these settings."""
    spec = spec_of(model.name)
    return spec.refine(model) if spec.refine and not has_custom_engine(model) else spec


def has_custom_engine(model: Model) -> bool:
    return model.engine not in (None, spec_of(model.name).engine)


def with_defaults(model: Model, suite: Suite, key: str = "model") -> Model:
    """`key` is where these settings were given, for error messages."""
    check_ranges(model, f"{key}.")
    model.check(key)
    spec, is_custom = spec_of(model.name), has_custom_engine(model)
    usual = suite.default_weights if spec.checkpoints and not is_custom else WeightsKind.OWN.value
    model = dataclasses.replace(model, weights=model.weights or usual)
    for name, unused in _OF_WEIGHTS.items():
        if not (spec.checkpoints or is_custom) and getattr(model, name) != unused:
            raise InputError(
                f"{key}.{name} does not apply to model={model.name}, which has no checkpoints."
            )
    for name, choices in (("size", spec.sizes), ("inference", [*spec.ways])):
        if getattr(model, name) not in (None, *choices):
            mend = f"choose from {', '.join(choices)}" if choices else "it has one only"
            raise InputError(f"{key}.{name}={getattr(model, name)} for {spec.title}: {mend}.")
        setattr(model, name, getattr(model, name) or next(iter(choices), None))
    return dataclasses.replace(model, engine=model.engine or spec.engine)


def model_of(config: Config, variant: Variant, name: str = "NAME") -> Model:
    key = f"variants.{name}.model"
    inherited = _inherited(config.model, variant.model.get("name", config.model.name))
    for unknown in variant.model.keys() - vars(inherited).keys():
        raise keys.unknown(f"{key}.{unknown}", inherited)
    try:
        # Merged over the defaults, so that a "${" in an inherited path is never interpolated.
        typed = OmegaConf.merge(OmegaConf.structured(type(inherited)), variant.model)
    except OmegaConfBaseException as error:
        raise InputError(f"{key}: {str(error).splitlines()[0]}.") from None
    values: Any = OmegaConf.to_container(typed)
    own = {name: values[name] for name in variant.model}
    own["params"] = inherited.params | own.get("params", {})
    model = with_defaults(dataclasses.replace(inherited, **own), config.suite, key)
    spec = spec_for(model)
    replays = variant.graph != GraphMode.NONE or variant.fused
    if replays and not (spec.has_graphs or spec.other_variants or has_custom_engine(model)):
        raise InputError(
            f"{spec.title} has no graph mode and no fused kernels. "
            f"Leave out variants.{name}.graph and variants.{name}.fused."
        )
    is_generic = ACCELERATED in (spec.variants, spec.other_variants) and not has_custom_engine(
        model
    )
    is_whole = variant.graph == GraphMode.FULL and config.protocol != Protocol.BAGGED
    if replays and is_generic and not is_whole:
        raise InputError(
            f"variants.{name}: {spec.title} is accelerated only with graph=full, and not in a "
            "bag. Leave that variant out of candidates=."
        )
    return model


def _inherited(run: Model, name: str) -> Model:
    """What the model of this name takes from the run's settings."""
    if name == run.name:
        return run
    spec, is_custom = spec_of(name), has_custom_engine(run)
    other = spec.settings(name=name, engine=run.engine if is_custom else None)
    shared = (vars(other).keys() & vars(run).keys()) - _NOT_INHERITED
    if not (is_custom or (spec.checkpoints and spec_of(run.name).checkpoints)):
        shared -= _OF_WEIGHTS.keys()
    if run.inference not in spec.ways:
        shared.remove("inference")
    return dataclasses.replace(other, **{key: getattr(run, key) for key in shared})


def arms(config: Config) -> dict[str, Variant]:
    """The baseline, then the candidates. A baseline among these runs again, in its own worker."""
    chosen = {config.baseline: config.variants[config.baseline]}
    for name in config.candidates:
        arm = f"{name}_again" if name == config.baseline else name
        if arm in chosen:
            raise InputError(f"The name {arm} is taken by the baseline's second run. Rename it.")
        chosen[arm] = config.variants[name]
    return chosen
