"""Dataclasses to JSON values and back, checked against their type annotations."""

import dataclasses
import enum
import functools
import types
import typing
from typing import Any, TypeVar

T = TypeVar("T")

_EXTRA = "extra"
"""A field of this name holds the keys that no other field takes, such as an engine's own."""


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


def from_json(kind: type[T], value: Any) -> T:
    """Raises `ValueError` for a value of another shape."""
    return _read(kind, value)


def _read(kind: Any, value: Any) -> Any:
    if kind is Any or type(value) is kind or (kind is float and isinstance(value, int | float)):
        return value
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return _read_any_of(arguments, value)
    if origin in (list, tuple) and isinstance(value, list | tuple):
        return origin(_read(arguments[0], item) for item in value)
    if origin is dict and isinstance(value, dict):
        return {_read(arguments[0], k): _read(arguments[1], v) for k, v in value.items()}
    if isinstance(kind, enum.EnumMeta):
        return kind(value)
    if kind is str and isinstance(value, str):
        return str(value)
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _read_fields(kind, value)
    raise ValueError(f"found {value!r:.40} in place of {getattr(kind, '__name__', kind)}")


def _read_any_of(kinds: tuple[Any, ...], value: Any) -> Any:
    errors = []
    for kind in kinds:
        try:
            return _read(kind, value)
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _read_fields(kind: Any, value: dict[str, Any]) -> Any:
    hints = _hints(kind)
    known = {name: hint for name, hint in hints.items() if name in value and name != _EXTRA}
    fields = {name: _read(hint, value[name]) for name, hint in known.items()}
    if _EXTRA in hints:
        fields[_EXTRA] = {name: item for name, item in value.items() if name not in known}
    try:
        return kind(**fields)
    except TypeError as error:
        raise ValueError(str(error)) from None


_hints = functools.cache(typing.get_type_hints)
