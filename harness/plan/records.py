"""What the run folder keeps of a variant: enough to tell it from any other."""

from harness import disk
from harness.assets import weights as assets
from harness.assets.environments import Environment
from harness.assets.named_files import named_files_sha256
from harness.assets.outside import outside_sha256
from harness.config.models import has_custom_engine, spec_for
from harness.engine import Setup, Source
from harness.errors import redact
from harness.schema import GraphMode, Model
from harness.spec import built_in
from harness.store.experiment import ModelFacts, ModelRecord, SourceRecord, VariantRecord


def variant_record(setup: Setup, environment: Environment, on_gpu: bool) -> VariantRecord:
    assert setup.weights is not None
    model, source = setup.model, setup.source
    spec = spec_for(model)
    modules = [setup.engine, *spec.modules, *([] if model.name in built_in() else [model.name])]
    is_accelerated = setup.fused or setup.graph == GraphMode.FULL
    return VariantRecord(
        graph=GraphMode(setup.graph),
        source=_source_record(source) if source else SourceRecord(setup.engine, None, None),
        fused=setup.fused or None,
        graphcache_sha256=None if setup.graph == GraphMode.NONE else _sha256_of("graphcache"),
        acceleration_sha256=_sha256_of("harness.acceleration") if is_accelerated else None,
        outside_sha256=outside_sha256(modules, environment, source.module if source else ""),
        environment=environment.record(),
        model=_model_record(model, on_gpu),
        weights=assets.record_of(setup.weights),
        env=redact(setup.env) or None,
        threads=setup.threads,
        files_sha256=named_files_sha256(model.params, setup.env) or None,
    )


def _source_record(source: Source) -> SourceRecord:
    return SourceRecord(
        source.label,
        source.commit,
        source.code_sha256,
        source.distribution,
        source.rest_sha256,
        source.unreachable or None,
    )


def _model_record(model: Model, on_gpu: bool) -> ModelRecord:
    spec, settings = (
        spec_for(model),
        redact(model.as_run(on_gpu) | {"params": model.params or None}),
    )
    recorded = ModelRecord.__dataclass_fields__.keys() - {"title", "custom_engine", "facts"}
    own = {key: settings.get(key) for key in recorded}
    others = settings.keys() - recorded - vars(Model()).keys()
    own["settings"] = {key: settings[key] for key in sorted(others) if settings[key] != {}} or None
    return ModelRecord(
        **own,
        title=spec.title,
        custom_engine=has_custom_engine(model),
        facts=ModelFacts(
            ways=dict(spec.ways),
            has_graphs=spec.has_graphs,
            on_leaderboard=spec.on_leaderboard,
            is_built_in=model.name in built_in(),
        ),
    )


def _sha256_of(package: str) -> str:
    path = Environment().locate(package)
    assert path is not None
    return disk.code_sha256(path, without=["README.md", "pyproject.toml"])
