"""Dataclasses to JSON values, and back through pydantic, which checks their annotations."""

import dataclasses
import enum
import functools
import json
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError, model_validator

T = TypeVar("T")

DAMAGE = (AttributeError, KeyError, OverflowError, TypeError, ValueError)
"""What reading a damaged file may raise."""

_EXTRA = "extra"
_adapter: Any = functools.cache(TypeAdapter)


class KeepsExtra:
    """Its field `extra` holds the keys that no other field takes, such as an engine's own."""

    @model_validator(mode="before")
    @classmethod
    def _gather(cls: Any, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        known = cls.__dataclass_fields__.keys() - {_EXTRA}
        return value | {_EXTRA: {key: item for key, item in value.items() if key not in known}}


def optional() -> Any:
    """A field that the JSON leaves out while it is None."""
    return dataclasses.field(default=None, metadata={"optional": True})


def to_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        written: dict[str, Any] = {}
        for field in dataclasses.fields(value):
            content = to_json(getattr(value, field.name))
            if field.name == _EXTRA:
                written |= content
            elif content is not None or not field.metadata.get("optional"):
                written[field.name] = content
        return written
    if isinstance(value, dict):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    return value.value if isinstance(value, enum.Enum) else value


def canonical(value: Any) -> str:
    """Equal just for equal values of equal types. To a model, 1 is not 1.0, nor True."""
    return json.dumps(to_json(value), sort_keys=True, default=repr)


def from_json(kind: type[T], value: Any) -> T:
    """Raises `ValueError` for a value of another shape."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
