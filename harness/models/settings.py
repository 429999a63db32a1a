"""A variant's model settings: the run's, its own on top, and its spec's defaults for the rest."""

import dataclasses

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from harness.config import Config, Inference, Model, Variant, validate_model
from harness.errors import InputError
from harness.models.base import spec_of
from harness.store.records import ModelRecord


def with_defaults(model: Model, key: str = "model") -> Model:
    """`key` is where these settings were given, for error messages."""
    validate_model(model, key)
    spec = spec_of(model.name)
    if model.size is not None and model.size not in spec.sizes:
        mend = f"choose from {', '.join(spec.sizes)}" if spec.sizes else "it has one size only"
        raise InputError(f"{key}.size={model.size} for {spec.title}: {mend}.")
    return dataclasses.replace(
        model,
        size=model.size or next(iter(spec.sizes), None),
        engine=spec.engine if model.engine in (None, *spec.engine_aliases) else model.engine,
    )


def has_custom_engine(model: Model) -> bool:
    return model.engine != spec_of(model.name).engine


def model_of(config: Config, variant: Variant, name: str = "NAME") -> Model:
    inherited, key = config.model, f"variants.{name}.model"
    if variant.model.get("name", inherited.name) != inherited.name:
        engine = inherited.engine if has_custom_engine(inherited) else None
        inherited = dataclasses.replace(inherited, size=None, revision=None, engine=engine)
    try:
        # Merged over the defaults, so that a "${" in an inherited path is never interpolated.
        typed = OmegaConf.merge(OmegaConf.structured(Model), variant.model)
    except OmegaConfBaseException as error:
        raise InputError(f"{key}: {str(error).splitlines()[0]}.") from None
    own = OmegaConf.to_container(typed)
    assert isinstance(own, dict)
    return with_defaults(dataclasses.replace(inherited, **{k: own[k] for k in variant.model}), key)


def precision_of(model: Model, on_gpu: bool) -> str:
    return model.precision or ("fp16" if on_gpu else "fp32")


def record_of(model: Model, on_gpu: bool) -> ModelRecord:
    assert model.engine is not None
    return ModelRecord(
        name=model.name,
        title=spec_of(model.name).title,
        size=model.size,
        num_estimators=model.num_estimators,
        estimator_batch_size=model.estimator_batch_size,
        engine=model.engine,
        custom_engine=has_custom_engine(model),
        precision=precision_of(model, on_gpu),
        attention=model.attention,
        inference=Inference(model.inference),
    )
