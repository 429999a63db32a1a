"""Sizes that note every decision which Python code takes on them.

A trace runs on small tensors whose varying dimensions are distinct primes, so any size in it tells
by its factors how it follows from the inputs'. The traced code is shown the real call's sizes, and
so takes that call's path. The comparisons that it makes say which other calls take the same one.

torch's `ShapeEnv` does this for `torch.compile`, but takes longer for one block than a small
table's whole prediction does.
"""

import operator
import re
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch

PRIMES = (5, 7, 11, 13, 17, 19, 23)
"""No fixed dimension of a covered module has one of these as a factor."""
_FAR_APART = 1_000_003
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_CONVERSIONS: dict[str, Callable[[int], Any]] = {
    "index": int,
    "int": int,
    "float": float,
    "hash": hash,
}


class Sizes:
    """Of one trace."""

    def __init__(self, real: Sequence[int]) -> None:
        self._real = real
        self._conditions: dict[str, None] = {}

    def of(self, small: int) -> Any:
        """What a size in the trace stands for."""
        rest, factors = small, []
        for number, (prime, real) in enumerate(zip(PRIMES, self._real, strict=False)):
            while rest and rest % prime == 0:
                rest //= prime
                factors.append(Size(self, f"s[{number}]", (real, prime, prime * _FAR_APART)))
        size: Any = rest
        for factor in factors:
            size = factor if type(size) is int and size == 1 else size * factor
        return size

    def require(self, condition: str, holds: bool = True) -> bool:
        self._conditions[condition if holds else f"not ({condition})"] = None
        return holds

    def test(self) -> Callable[[Sequence[int]], bool]:
        """Says of other sizes whether the traced code would decide all as it did."""
        return eval(f"lambda s: {' and '.join(self._conditions) or True}")


class Size(torch.SymInt):
    """torch's functions take it for a size. Any use that is not followed here raises an error."""

    def __init__(self, sizes: Sizes, formula: str, values: tuple[int, int, int]) -> None:
        self.sizes, self.formula = sizes, formula
        self.real, self.small, self.far = values
        """In the call, in the trace, and at huge sizes, which tell apart formulas that agree."""
        self.node = types.SimpleNamespace(is_nested_int=lambda: False)

    def for_an_operator(self) -> int:
        """Its factors must say all about it, or the trace holds for this one value alone."""
        if self.far != _values(self.sizes.of(self.small))[2]:
            self.pinned()
        return self.small

    def pinned(self) -> int:
        self.sizes.require(f"{self.formula} == {self.real}")
        return self.real

    def __bool__(self) -> bool:
        return self.sizes.require(f"{self.formula} != 0", self.real != 0)

    def __neg__(self) -> Any:
        return 0 - self

    def __repr__(self) -> str:
        return re.sub(r"s\[\d]", "size", self.formula)


def _values(number: Any) -> tuple[Any, Any, Any]:
    return (number.real, number.small, number.far) if type(number) is Size else (number,) * 3


def _formula(number: Any) -> str:
    return number.formula if type(number) is Size else repr(number)


def _arithmetic(name: str, sign: str, reflected: bool) -> Callable[[Size, Any], Any]:
    def method(size: Size, other: Any) -> Any:
        if type(other) not in (int, Size):
            return NotImplemented
        left, right = (other, size) if reflected else (size, other)
        real, small, far = map(getattr(operator, name), _values(left), _values(right))
        return Size(size.sizes, f"({_formula(left)} {sign} {_formula(right)})", (real, small, far))

    return method


def _comparison(name: str, sign: str) -> Callable[[Size, Any], Any]:
    def method(size: Size, other: Any) -> Any:
        if type(other) not in (int, float, Size):
            return NotImplemented
        holds = getattr(operator, name)(size.real, _values(other)[0])
        written = f"float('{other}')" if type(other) is float else _formula(other)
        return size.sizes.require(f"{size.formula} {sign} {written}", holds)

    return method


for _name, _sign in _ARITHMETIC.items():
    setattr(Size, f"__{_name}__", _arithmetic(_name, _sign, reflected=False))
    setattr(Size, f"__r{_name}__", _arithmetic(_name, _sign, reflected=True))
for _name, _sign in _COMPARISONS.items():
    setattr(Size, f"__{_name}__", _comparison(_name, _sign))
for _name, _convert in _CONVERSIONS.items():
    setattr(Size, f"__{_name}__", lambda size, convert=_convert: convert(size.pinned()))
