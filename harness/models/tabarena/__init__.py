"""Any method of TabArena's registry, or any AutoGluon model class."""

import dataclasses

from harness.errors import InputError
from harness.schema import Model
from harness.spec import ACCELERATED, ModelSpec


@dataclasses.dataclass(kw_only=True)
class Settings(Model):
    method: str | None = None
    """A name in TabArena's registry, or the dotted name of an AutoGluon model class."""


def _refine(model: Settings) -> ModelSpec:
    if not model.method:
        raise InputError(
            "model=tabarena needs model.method=NAME: a method in TabArena's registry, such as "
            "LightGBM, or the dotted name of an AutoGluon model class."
        )
    is_dotted = "." in model.method and all(map(str.isidentifier, model.method.split(".")))
    title = model.method.rpartition(".")[2] if is_dotted else model.method
    return dataclasses.replace(SPEC, title=title, modules=(model.method,) * is_dotted)


SPEC: ModelSpec = ModelSpec(
    title="a method of TabArena's",
    engine="harness.models.tabarena.engine.TabArenaEngine",
    settings=Settings,
    other_variants=ACCELERATED,
    refine=_refine,
)
