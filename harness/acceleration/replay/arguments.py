"""Reads the arguments of a call of the model."""

from typing import Any


def leading(
    names: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], tuple[Any, ...], dict[str, Any]]:
    """A call's first arguments, however they were passed, and its others. Or none, and all."""
    named = names[len(args) :]
    if not all(name in kwargs for name in named):
        return (), args, kwargs
    first = *args[: len(names)], *(kwargs[name] for name in named)
    others = {name: value for name, value in kwargs.items() if name not in named}
    return first, args[len(names) :], others


def takes_default_recipe(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a call takes the default recipe, and no related tables."""
    others = (value for name, value in kwargs.items() if name.startswith(("recipe", "related")))
    return all(value is None for value in (*args, *others))
