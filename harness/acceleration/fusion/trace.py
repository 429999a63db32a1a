"""What a function computes: for each result, the operators that lead to it from the inputs.

The order of independent steps, the way in which a view was taken, and every Python name drop out.
What remains decides the bits: operators, constants, types, layouts and torch's settings.

Private names: `OPDEFS`, where torch keeps the code of a custom operator, and `_schema`.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import FrameType
from typing import Any

import torch
import triton
from torch import Tensor
from torch._library.custom_ops import OPDEFS
from torch.overrides import TorchFunctionMode

from graphcache.tensors.layout import storage_of
from graphcache.tensors.torch_state import autocast_state, kernel_settings
from graphcache.tracing.intercept import intercepted
from graphcache.tracing.ops import UNINITIALISED, Kind, describe, is_drawing, tensors_in, written_by
from harness.acceleration.fusion.sizes import Size, Sizes
from harness.acceleration.omissions import NotCovered
from harness.acceleration.upstream.code import fingerprint

# They mean the same at every size, and where they copy they keep the values.
_REARRANGE = {
    *("alias", "contiguous", "clone", "detach", "expand", "expand_as", "flatten", "mT", "movedim"),
    *("permute", "reshape", "reshape_as", "squeeze", "t", "to", "transpose", "unflatten"),
    *("unsqueeze", "view", "view_as"),
}
_SIZES = {"size", "shape", "numel", "__len__"}
_SAME_IN_EVERY_CALL = {
    *("dim", "ndim", "dtype", "device", "is_cuda", "is_cpu", "layout", "element_size"),
    *("is_floating_point", "requires_grad", "__setitem__"),
}
_LIBRARIES = {"torch", "builtins", *sys.stdlib_module_names}
_EMPTY = ("empty",)
_TO_THE_END = 2**62
_tracing = threading.Lock()
_kernel_code = functools.cache(fingerprint)  # Triton too reads a kernel's source just once.


class Steps:
    """Numbers each distinct step, so that traces which share it are quick to compare."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[Any, ...], int] = {}

    def number(self, step: tuple[Any, ...]) -> int:
        return self._numbers.setdefault(step, len(self._numbers))

    def name(self, number: int) -> str:
        return str(list(self._numbers)[number][0])

    def __len__(self) -> int:
        return len(self._numbers)


class Trace(TorchFunctionMode):
    def __init__(self, given: Iterable[Tensor], sizes: Sizes, steps: Steps) -> None:
        """`given` are the inputs and the weights."""
        super().__init__()
        self.globals_read: dict[tuple[int, str], dict[str, Any]] = {}
        """The namespace of each global name that the traced code mentions."""
        self._given, self._sizes, self._steps = list(given), sizes, steps
        self._contents = {
            storage_of(tensor): steps.number(("input", number))
            for number, tensor in enumerate(self._given)
        }
        """By storage, the step that wrote to it last."""
        self._kept: list[Any] = []  # Or a storage's address would be used again.
        self._doubt: str | None = None
        self.result: Any = None

    def run(self, function: Callable[[], Any], is_foreign: bool) -> Hashable:
        """Raises `NotCovered` where the code does what a trace cannot follow.

        Of foreign code, it also follows the Python calls.
        """
        profiled = _profiled(self._on_call if is_foreign else None)
        with self._launches_noted(), intercepted(self._on_operator), self, profiled:
            self.result = result = function()
        if self._doubt:
            raise NotCovered(self._doubt)
        return self._plain(result), self._plain(self._given)

    def foreign(self, code: str | None, arguments: Iterable[Any], results: Any) -> None:
        """Notes a kernel that is not torch's, by its code, without running it."""
        with self._unseen():
            step = "a kernel of its own", code, self._plain(list(arguments)), kernel_settings()
            self._note(step, tensors_in([results]))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with _profiled(None):
            result = func(*_small(args), **_small(kwargs or {}))
            name = getattr(func, "__name__", "")
            name = func.__self__.__name__ if name == "__get__" else name
            if name in ("__getitem__", "__setitem__"):
                self._check_index(*args[:2])
            if name in _SIZES and isinstance(result, int):
                return self._sizes.of(result)
            if name in _SIZES:
                return torch.Size([self._sizes.of(size) for size in result])
            if tensors_in(args) and not tensors_in([result]) and name not in _SAME_IN_EVERY_CALL:
                self._doubt = f"it reads a tensor's {name}, and may decide by that"
            return result

    def _on_operator(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        about = describe(op)
        if about.draws and is_drawing(about, args, kwargs):
            raise NotCovered("it draws random numbers")
        if op.namespace != "aten":
            return self._custom_operator(op, args, kwargs)
        named = _by_name(op, args, kwargs)
        given = None if about.kind is Kind.VIEW else self._plain(named)
        result = _UNRUN[about.name](named) if about.name in _UNRUN else op(*args, **kwargs)
        made = tensors_in([result])
        if not made:
            self._doubt = f"it reads a value by {about.name}, and may decide by that"
        elif about.name in UNINITIALISED:
            self._note(_EMPTY, made)
        elif not about.written and all(storage_of(each) in self._contents for each in made):
            self._check_view(about.name, named)
        elif about.name in _REARRANGE:
            self._note(("a copy", self._plain(args[0])), made)
        else:
            settings = autocast_state(made[0].device.type), kernel_settings()
            written = written_by(about, args, kwargs) if about.written else []
            self._note((about.name, given or self._plain(named), settings), [*made, *written])
        return result

    def _custom_operator(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        device = self._given[0].device
        shaped = [each.to("meta") if isinstance(each, Tensor) else each for each in args]
        result = torch.empty_like(op(*shaped, **kwargs), device=device)
        self.foreign(fingerprint(OPDEFS.get(op.name())), [*args, *kwargs.values()], result)
        return result

    def _check_view(self, name: str, given: dict[str, Any]) -> None:
        """`x[:5000]` would be all of a small tensor."""
        if name in _REARRANGE:
            return
        is_whole = name == "slice" and (given["end"] or _TO_THE_END) >= _TO_THE_END
        is_whole = is_whole and not given["start"] and given["step"] == 1
        if "dim" in given and type(self._sizes.of(given["self"].size(given["dim"]))) is int:
            return
        if not is_whole:
            self._doubt = f"it cuts its rows by {name}"

    def _check_index(self, tensor: Tensor, index: Any) -> None:
        """torch calls no operator for a slice that happens to take all."""
        parts = [each for each in (index if type(index) is tuple else [index]) if each is not None]
        gap = next((i for i, each in enumerate(parts) if each is ...), len(parts))
        for place, part in enumerate(parts):
            if type(part) is slice and part.stop is not None:
                size = tensor.size(place if place < gap else place - len(parts))
                if type(self._sizes.of(size)) is not int:
                    self._doubt = "it cuts its rows by slice"

    def _note(self, step: tuple[Any, ...], written: Iterable[Tensor]) -> None:
        for place, tensor in enumerate(written):
            self._kept.append(tensor)
            self._contents[storage_of(tensor)] = self._steps.number((*step, place, tensor.dtype))

    def _plain(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            if storage_of(value) not in self._contents:  # A number that torch has wrapped.
                return repr(value.item()) if value.dim() == 0 and value.is_cpu else object()
            dims = [(n, step if n > 1 else 0) for n, step in zip(value.shape, value.stride())]  # noqa: B905
            while dims and dims[0][0] == 1:
                del dims[0]
            place = tuple(dims), value.storage_offset(), value.dtype
            return self._contents[storage_of(value)], place
        if type(value) is Size:
            return value.small, value.far
        if isinstance(value, dict):
            return tuple(zip(value, map(self._plain, value.values()), strict=True))
        if isinstance(value, list | tuple):
            return tuple(map(self._plain, value))
        return repr(value)

    def _on_call(self, frame: FrameType, event: str, called: Any) -> None:
        home = frame.f_globals.get("__name__", "").partition(".")[0]
        if event == "call" and not frame.f_globals.get("__name__", "").startswith("harness."):
            if home != "torch" or frame.f_code.co_name == "forward":
                names = frame.f_globals
                self.globals_read |= {(id(names), name): names for name in frame.f_code.co_names}
        elif event == "c_call" and home not in (*_LIBRARIES, "triton"):
            library = (getattr(called, "__module__", None) or "builtins").partition(".")[0]
            if library not in _LIBRARIES:
                self._doubt = f"it calls native code, {library}.{called.__name__}"

    @contextlib.contextmanager
    def _unseen(self) -> Iterator[None]:
        with _profiled(None), torch._C.DisableTorchFunction(), intercepted(None):
            yield

    @contextlib.contextmanager
    def _launches_noted(self) -> Iterator[None]:
        """Triton goes past torch's dispatcher. A kernel writes those arguments that are empty."""
        launch, thread = triton.JITFunction.run, threading.get_ident()

        def noted(kernel: Any, *args: Any, grid: Any, warmup: bool, **options: Any) -> Any:
            if threading.get_ident() != thread:
                return launch(kernel, *args, grid=grid, warmup=warmup, **options)
            with self._unseen():
                named = [options.pop(name, None) for name in kernel.arg_names[len(args) :]]
                outputs = [each for each in tensors_in([*args, *named]) if self._is_empty(each)]
                code = _kernel_code(kernel)
            return self.foreign(code, [*args, *named, grid, sorted(options.items())], outputs)

        with _tracing:
            triton.JITFunction.run = noted
            try:
                yield
            finally:
                triton.JITFunction.run = launch

    def _is_empty(self, tensor: Tensor) -> bool:
        empty = self._steps.number((*_EMPTY, 0, tensor.dtype))
        return self._contents.get(storage_of(tensor)) == empty


def _linear_result(given: dict[str, Any]) -> Tensor:
    x = given["input"]
    dtype = autocast_state(x.device.type) or x.dtype
    return x.new_empty((*x.shape[:-1], len(given["weight"])), dtype=dtype)


def _attention_result(given: dict[str, Any]) -> Tensor:
    return given["query"].new_empty(given["query"].transpose(-3, -2).shape).transpose(-3, -2)


# A trace needs no values, and for a new shape these would first load a kernel or build a plan.
_UNRUN = {"linear": _linear_result, "scaled_dot_product_attention": _attention_result}


def _by_name(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """With the defaults filled in."""
    defaults = _defaults(op)
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


@functools.cache
def _defaults(op: Any) -> dict[str, Any]:
    return {each.name: each.default_value for each in op._schema.arguments}


def _small(value: Any) -> Any:
    if type(value) is Size:
        return value.for_an_operator()
    if type(value) is slice:
        return slice(*_small((value.start, value.stop, value.step)))
    if type(value) is dict:
        return {name: _small(each) for name, each in value.items()}
    if type(value) in (tuple, list, torch.Size):
        return type(value)(map(_small, value))
    return value


@contextlib.contextmanager
def _profiled(handler: Any) -> Iterator[None]:
    before = sys.getprofile()
    sys.setprofile(handler)
    try:
        yield
    finally:
        sys.setprofile(before if callable(before) else None)
        if hasattr(before, "enable"):  # Python 3.11's cProfile, which is no function.
            before.enable()  # type: ignore[union-attr]
