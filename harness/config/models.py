"""A variant's model settings: the run's, its own on top, and its spec's defaults for the rest."""

import dataclasses
from collections.abc import Collection

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from harness.config.checks import check_ranges, set_keys
from harness.config.schema import Config, GraphMode, Model, Variant
from harness.errors import InputError
from harness.spec import ModelSpec, spec_of

OWN_WEIGHTS = "own"
# These mean something else, or nothing, to another model.
_NOT_INHERITED = ("size", "revision", "package", "params")


def spec_for(model: Model) -> ModelSpec:
    """With all that follows from these settings."""
    spec = spec_of(model.name)
    return spec.refine(model) if spec.refine and not has_custom_engine(model) else spec


def has_custom_engine(model: Model) -> bool:
    spec = spec_of(model.name)
    return model.engine not in (None, spec.engine)


def keys_read(model: Model) -> Collection[str]:
    """An engine that no spec describes is handed them all."""
    return vars(model) if has_custom_engine(model) else spec_of(model.name).keys


def with_defaults(model: Model, key: str = "model", typed: Collection[str] = ()) -> Model:
    """`key` is where these settings were given, for error messages."""
    check_ranges(model, f"{key}.")
    spec, read = spec_of(model.name), keys_read(model)
    for name in set_keys(model, typed, f"{key}."):
        if name not in read and (name, model.weights) != ("weights", OWN_WEIGHTS):
            raise InputError(
                f"{key}.{name} does not apply to model={model.name}, which reads "
                f"{', '.join(sorted(set(read) - {'name', 'engine'}))}. Leave it out."
            )
    if model.size is not None and model.size not in spec.sizes:
        mend = f"choose from {', '.join(spec.sizes)}" if spec.sizes else "it has one size only"
        raise InputError(f"{key}.size={model.size} for {spec.title}: {mend}.")
    _check_batch_size(model.estimator_batch_size, spec, key)
    return dataclasses.replace(
        model,
        size=model.size or next(iter(spec.sizes), None),
        inference=_way(model.inference, spec, key),
        engine=model.engine if has_custom_engine(model) else spec.engine,
    )


def model_of(config: Config, variant: Variant, name: str = "NAME") -> Model:
    key = f"variants.{name}.model"
    try:
        # Merged over the defaults, so that a "${" in an inherited path is never interpolated.
        typed = OmegaConf.merge(OmegaConf.structured(Model), variant.model)
    except OmegaConfBaseException as error:
        raise InputError(f"{key}: {str(error).splitlines()[0]}.") from None
    values = OmegaConf.to_container(typed)
    assert isinstance(values, dict)
    own = {k: values[k] for k in variant.model}
    inherited = _inherited(config, own.get("name", config.model.name))
    own["params"] = inherited.params | own.get("params", {})
    model = with_defaults(dataclasses.replace(inherited, **own), key)
    spec = spec_for(model)
    replays = variant.graph != GraphMode.NONE or variant.fused
    if replays and not (spec.has_graphs or has_custom_engine(model)):
        raise InputError(
            f"{spec.title} has no graph mode and no fused kernels. "
            f"Leave out variants.{name}.graph and variants.{name}.fused."
        )
    return model


def _inherited(config: Config, name: str) -> Model:
    """What the model of this name takes from the run's settings."""
    run = config.model
    if name == run.name:
        return run
    other = Model(name=name, engine=run.engine if has_custom_engine(run) else None)
    shared = set(keys_read(other)) & set(keys_read(run)) - {"name", "engine", *_NOT_INHERITED}
    if "weights" not in shared:
        other.weights = config.suite.default_weights if spec_of(name).checkpoints else OWN_WEIGHTS
    return dataclasses.replace(other, **{key: getattr(run, key) for key in shared})


def _way(chosen: str, spec: ModelSpec, key: str) -> str:
    if not spec.ways or chosen in spec.ways:
        return chosen
    if chosen == Model.inference:
        return next(iter(spec.ways))
    raise InputError(f"{key}.inference={chosen}: choose from {', '.join(spec.ways)}.")


def _check_batch_size(size: int | str | None, spec: ModelSpec, key: str) -> None:
    if not (size is None or size in spec.batch_rules or (type(size) is int and size > 0)):
        rules = "".join(f", or {rule}" for rule in spec.batch_rules)
        raise InputError(f"{key}.estimator_batch_size={size}: give a number above 0{rules}.")


def arms(config: Config) -> dict[str, Variant]:
    """The baseline, then the candidates. A baseline among these runs again, in its own worker."""
    chosen = {config.baseline: config.variants[config.baseline]}
    for name in config.candidates:
        arm = f"{name}_again" if name == config.baseline else name
        if arm in chosen:
            raise InputError(f"The name {arm} is taken by the baseline's second run. Rename it.")
        chosen[arm] = config.variants[name]
    return chosen
