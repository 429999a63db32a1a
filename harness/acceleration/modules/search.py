"""Finds the torch modules that an object holds."""

import types
from collections import deque
from typing import Any

from torch.nn import Module

_MAX_DEPTH = 8
_MAX_ITEMS = 256
"""A longer list or dictionary holds data."""
_CODE = (type, types.ModuleType, types.FunctionType, types.MethodType)


def modules_in(holder: Any) -> list[Module]:
    """The outermost ones that have weights."""
    found, seen, waiting = [], {id(holder)}, deque([(holder, 0)])
    while waiting:
        value, depth = waiting.popleft()
        if isinstance(value, Module):
            found.append(value)
        elif depth < _MAX_DEPTH:
            new = {id(each): each for each in _held_by(value) if id(each) not in seen}
            seen.update(new)
            waiting += ((each, depth + 1) for each in new.values())
    inner = {id(each) for root in found for each in root.modules() if each is not root}
    outermost = (each for each in found if id(each) not in inner)
    return [each for each in outermost if each is holder or any(True for _ in each.parameters())]


def _held_by(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return list(items) if len(items) <= _MAX_ITEMS else []
    return [] if isinstance(value, _CODE) else list(getattr(value, "__dict__", {}).values())
