"""Whether a module's method computes its formula, in a call of these very sizes."""

import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from graphcache.runtime.weights import Weights
from graphcache.tensors.layout import address_of
from harness.acceleration.fusion.sizes import PRIMES, Sizes
from harness.acceleration.fusion.trace import Steps, Trace
from harness.acceleration.omissions import NotCovered
from harness.acceleration.upstream.network import failing_on_a_sample

Formula = Callable[[Trace, dict[str, Any]], object]
_PLAIN = (type(None), bool, int, float, str)
_PADDING = 8
_MAX_RECENT = 64
_MAX_PATHS = 8
"""Of one form of call. Code that takes more decides by the exact size, and is not followed."""


class _TensorForm(NamedTuple):
    dtype: torch.dtype
    small_shape: tuple[int, ...]
    same_as: int | None
    """The earlier tensor of the call that it is, or has the memory of."""
    is_identical: bool


class _Call:
    """A call's arguments, as a form that many calls share and the sizes in which they differ."""

    def __init__(self, arguments: Mapping[str, Any], fixed_dims: Mapping[str, int]) -> None:
        self._primes: dict[tuple[int, int], int] = {}
        self._tensors: list[Tensor] = []
        self.form = tuple(
            (name, self._form(value, fixed_dims.get(name))) for name, value in arguments.items()
        )
        self.sizes = [size for _, size in self._primes]

    def small_arguments(self) -> tuple[dict[str, Any], list[Tensor]]:
        """And their tensors. These are padded, so that a copy that makes one contiguous shows."""
        made: list[Tensor] = []

        def build(form: Any) -> Any:
            if type(form) is not _TensorForm:
                kind, value = form
                return kind(*map(build, value)) if issubclass(kind, tuple) else value
            if form.same_as is not None:
                earlier = made[form.same_as]
                made.append(earlier if form.is_identical else earlier[...])
            else:
                *outer, last = form.small_shape
                wide = self._tensors[0].new_zeros((*outer, last + _PADDING), dtype=form.dtype)
                made.append(wide[..., :last])
            return made[-1]

        return {name: build(form) for name, form in self.form}, made

    def _form(self, value: Any, fixed: int | None) -> Any:
        if isinstance(value, _PLAIN):
            return type(value), value
        if fixed is not None and isinstance(value, tuple) and hasattr(value, "_fields"):
            # Cached keys and values have one dimension more, for their heads.
            return type(value), tuple(self._form(each, fixed + 1) for each in value)
        if fixed is None or type(value) not in (Tensor, torch.nn.Parameter):
            raise NotCovered(
                "it is given a mask, positions or another argument that no kernel takes"
            )
        shape = list(value.shape)
        for dim in range(len(shape) - fixed):
            if shape[dim] > 1:
                shape[dim] = self._prime(len(shape) - fixed - dim, shape[dim])
        same = next((i for i, each in enumerate(self._tensors) if is_alias(each, value)), None)
        self._tensors.append(value)
        is_identical = same is not None and self._tensors[same] is value
        return _TensorForm(value.dtype, tuple(shape), same, is_identical)

    def _prime(self, place: int, size: int) -> int:
        if (place, size) not in self._primes:
            if len(self._primes) == len(PRIMES):
                raise NotCovered("its inputs have too many dimensions")
            self._primes[place, size] = PRIMES[len(self._primes)]
        return self._primes[place, size]


def is_alias(left: Tensor, right: Tensor) -> bool:
    if left is right:
        return True
    if (address_of(left), left.shape, left.dtype) != (address_of(right), right.shape, right.dtype):
        return False
    strides = zip(left.shape, left.stride(), right.stride(), strict=True)
    return all(size == 1 or own == other for size, own, other in strides)


def _outline(value: Any) -> tuple[Any, ...]:
    if isinstance(value, Tensor):
        return type(value), value.shape, value.dtype
    if isinstance(value, tuple):
        return type(value), *map(_outline, value)
    return type(value), value if isinstance(value, _PLAIN) else None


def _aliases(arguments: Mapping[str, Any]) -> Iterator[tuple[bool, bool]]:
    tensors = [each for each in arguments.values() if type(each) is Tensor]
    return ((a is b, is_alias(a, b)) for a, b in itertools.combinations(tensors, 2))


class _Path(NamedTuple):
    is_taken: Callable[[Sequence[int]], bool]
    refusal: str | None
    result_types: tuple[type, ...] = ()


class Recogniser:
    """For all modules that differ in nothing but their weights' values."""

    def __init__(
        self, probe: Module, method: str, formula: Formula, fixed_dims: Mapping[str, int]
    ) -> None:
        """`fixed_dims` says, for each tensor argument, how many last dimensions never vary."""
        self._probe, self._method, self._formula = probe, method, formula
        self._fixed_dims = fixed_dims
        self._classes = list({type(each) for each in probe.modules()})
        self._paths: dict[Hashable, list[_Path]] = {}
        self._recent: dict[Hashable, _Path] = {}
        """By all of a call that `_Call` reads. A network's layers repeat it."""
        self._places: dict[tuple[int, str], dict[str, Any]] = {}
        self._namespaces: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._values: list[Any] = []

    def require(self, arguments: Mapping[str, Any], setting: Hashable) -> tuple[type, ...]:
        """Raises `NotCovered` unless the method would compute the formula.

        If the method returns several values, this gives their types.
        """
        if not all(map(operator.is_, self._read_globals(), self._values)):
            self._paths.clear()
            self._recent.clear()
            self._watch({})
        key = setting, *arguments, *map(_outline, arguments.values()), *_aliases(arguments)
        if (path := self._recent.get(key)) is None:
            path = self._path(_Call(arguments, self._fixed_dims), setting)
            if len(self._recent) >= _MAX_RECENT:
                self._recent.clear()
            self._recent[key] = path
        if path.refusal:
            raise NotCovered(path.refusal)
        return path.result_types

    def _path(self, call: _Call, setting: Hashable) -> _Path:
        paths = self._paths.setdefault((call.form, setting), [])
        path = next((each for each in paths if each.is_taken(call.sizes)), None)
        if path is None:
            if len(paths) >= _MAX_PATHS:
                raise NotCovered("it takes another path at nearly every size")
            paths.append(path := self._compare(call))
        return path

    def _compare(self, call: _Call) -> _Path:
        sizes, steps, probe = Sizes(call.sizes), Steps(), self._probe
        weights = [*probe.parameters(), *probe.buffers()]
        if any(size % prime == 0 for each in weights for size in each.shape for prime in PRIMES):
            return _Path(sizes.test(), "no kernel covers the widths of its layers")
        state = Weights([probe], None, weights[0].device.type)
        arguments, tensors = call.small_arguments()
        formula, trace = (Trace([*tensors, *weights], sizes, steps) for _ in range(2))
        try:
            expected = formula.run(lambda: self._formula(formula, arguments), is_foreign=False)
            known = len(steps)
            with failing_on_a_sample():
                method = getattr(probe, self._method)
                found = trace.run(lambda: method(**arguments), is_foreign=True)
            if found != expected:
                where = f", from {steps.name(known)} on" if len(steps) > known else ""
                raise NotCovered(f"it computes something else than the kernels do{where}")
            if state.refresh():
                raise NotCovered("it changes its own attributes")
        except NotCovered as reason:
            return _Path(sizes.test(), str(reason))
        finally:
            self._watch(trace.globals_read)
        results = trace.result if isinstance(trace.result, tuple) else ()
        return _Path(sizes.test(), None, tuple(map(type, results)))

    def _watch(self, places: dict[tuple[int, str], dict[str, Any]]) -> None:
        """The global names that its code mentions, and those names in the modules among them."""
        for namespace in {id(each): each for each in places.values()}.values():
            names = [name for key, name in places if key == id(namespace)]
            holders = [getattr(namespace.get(name), "__dict__", None) for name in names]
            for holder in (namespace, *(each for each in holders if type(each) is dict)):
                self._places |= {(id(holder), name): holder for name in names if name in holder}
        self._namespaces = list(self._places.values())
        self._names = [name for _, name in self._places]
        self._values = list(self._read_globals())

    def _read_globals(self) -> Any:
        methods = map(operator.attrgetter("forward"), self._classes)  # torch's own among them.
        return itertools.chain(methods, map(dict.get, self._namespaces, self._names))
