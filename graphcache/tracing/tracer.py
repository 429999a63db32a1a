"""Runs a call once, eagerly, and keeps what it did as a tape.

Private names, for want of public ones:
- `torch.utils._python_dispatch` shows each operator, and lets the tracer step aside.
- `_AutoDispatchBelowAutograd` keeps composite operators whole; under a mode they round otherwise.
- `Generator._cdata` identifies a generator, whose Python object the dispatcher replaces.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _python_dispatch as dispatch

from graphcache.context import current
from graphcache.errors import (
    CHANGES_ARGUMENTS,
    UNSEEDED_DRAW,
    WRITES_TO_INPUTS,
    Declined,
    first_line,
)
from graphcache.key import Call
from graphcache.tensors.layout import exact_copy, same_bits
from graphcache.tensors.pytree import (
    PLAIN_TENSORS,
    Flattened,
    flatten_result,
    is_unchanged,
    rebuild,
)
from graphcache.tensors.torch_state import (
    Autocast,
    autocast_cache_off,
    default_generator_states,
    global_random_state,
)
from graphcache.tracing import guards, patches
from graphcache.tracing.lowering import Lowering
from graphcache.tracing.ops import Kind, Operator, describe
from graphcache.tracing.tape import Piece, Slot, Step, Tape
from graphcache.tracing.tensor_tracker import TensorTracker, storage_of

_NO_EFFECT_IF_EMPTY = (Kind.TOTAL, Kind.VIEW, Kind.FACTORY, Kind.HOST_CONSTANT)
_MAY_WAIT = (Kind.HOST_READ, Kind.COMPARISON, Kind.NONZERO, Kind.INDEXING)


class Tracer(dispatch.TorchDispatchMode):
    """Never changes what the call computes. On a refusal it stops listening and lets it finish."""

    def __init__(self, call: Call, weights: Sequence[Tensor], budget_bytes: int) -> None:
        super().__init__()
        self.tape = Tape()
        self.refusal: str | None = None
        self.listening = True
        self.checks: list[Tensor] = []
        """Device flags that must all be true for the tape to be sound."""
        self.waited_ms = 0.0
        self.pieces_ms = 0.0
        self._call = call
        self._tracker = TensorTracker(self.tape, call.device, weights, budget_bytes)
        self._lowering = Lowering(self.tape, self._tracker)
        self._generators = {generator._cdata for generator in call.inputs.generators}  # type: ignore[attr-defined]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # The default wraps every operator, and imports Dynamo on first use.

    def record(self, function: Callable[..., Any]) -> Any:
        call, given = self._call, self._call.inputs
        # New objects on the same memory: an argument may also be a weight or a global this once.
        inputs = [tensor.detach() for tensor in given.tensors]
        args, kwargs = rebuild(given.skeleton, inputs, given.generators)
        self.tape.inputs = [self._tracker.add_foreign(t) if t.numel() else None for t in inputs]
        seeds = [generator.get_state() for generator in given.generators]
        random_state = global_random_state(call.device)
        answered = False
        current.tracer = self
        try:
            with (
                patches.watched(),
                autocast_cache_off(),
                torch._C._AutoDispatchBelowAutograd(),
                self,
            ):
                result = function(*args, **kwargs)
            answered = is_unchanged((args, kwargs), given.skeleton, inputs)
            if not answered:
                self.decline(CHANGES_ARGUMENTS)  # It changed our copy; the caller's is still due.
        except torch.OutOfMemoryError:  # A recording holds more than an eager call does.
            if self.refusal == WRITES_TO_INPUTS:
                raise
            self.decline("ran out of memory while it was recorded")
        finally:
            current.tracer = None
        if global_random_state(call.device) != random_state:
            self.decline(UNSEEDED_DRAW)
        if self.refusal is None:
            with self._declining():
                self._finish(result)
        del self._tracker, self._lowering
        if answered:
            return result
        self.tape = Tape()
        for generator, seed in zip(given.generators, seeds, strict=True):
            generator.set_state(seed)
        return function(*call.args, **call.kwargs)

    def decline(self, reason: str) -> None:
        self.refusal = self.refusal or reason
        self.listening = False

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        for kind in types:
            if kind not in PLAIN_TENSORS:
                return NotImplemented  # The subclass turns this into operators on plain tensors.
        kwargs = kwargs or {}
        if not self.listening:
            return op(*args, **kwargs)
        about = describe(op)
        self.listening = False
        try:
            if about.draws:
                return self._draw(op, about, args, kwargs)
            if about.kind in _MAY_WAIT or about.name == "to":
                result = self._timed(op, *args, **kwargs)
            else:
                result = op(*args, **kwargs)
            if about.kind in _NO_EFFECT_IF_EMPTY and type(result) is Tensor and not result.numel():
                return result
            try:
                self._lowering.lower(op, about, args, kwargs, result)
            except Exception as error:
                self._decline_for(error)
            return result
        except Exception as error:
            # The function may catch it and go on, and no guard would notice on other data.
            self.refusal = self.refusal or f"an operator raised {first_line(error)}"
            raise
        finally:
            self.listening = self.refusal is None

    def host_read(self, read: Callable[[Tensor], Any], tensor: Tensor) -> Any:
        with self._stepping_aside():
            with self._declining():
                self._lowering.guard_value(tensor)
            return self._timed(read, tensor)

    def opaque_step(
        self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any], apart: bool
    ) -> Any:
        """With `apart`, the step is another cache, and runs between this tape's graphs."""
        if not self.listening:
            with self._stepping_aside():
                return function(*args, **kwargs)
        with self._stepping_aside():
            with self._declining():
                given = self._opaque_inputs(function, args, kwargs)
                before = [exact_copy(tensor) for tensor in given.tensors]
                slots = [self._tracker.shielded(tensor) for tensor in given.tensors]
            started = time.perf_counter()
            try:
                result = function(*args, **kwargs)
            except Exception as error:
                self.decline(f"an opaque step raised {first_line(error)}")
                raise
            if apart:
                self.pieces_ms += 1000 * (time.perf_counter() - started)
            if self.refusal is None:
                with self._declining():
                    self.checks += map(same_bits, given.tensors, before)
                    self._add_opaque(function, given, slots, result, before if apart else None)
            return result

    def _opaque_inputs(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Flattened:
        owner = getattr(function, "__self__", function)
        if isinstance(owner, torch.nn.Module) and not self._tracker.covers(owner):
            raise Declined("an opaque step has weights of unknown origin: add it to modules=")
        given = Flattened((args, kwargs))
        if given.generators:
            raise Declined("an opaque step takes a random generator")
        return given

    def _add_opaque(
        self,
        function: Callable[..., Any],
        given: Flattened,
        slots: list[Slot],
        result: Any,
        piece_inputs: list[Tensor] | None,
    ) -> None:
        made = flatten_result(result, self._call.device)
        storages = [storage_of(t) for t in made.tensors if t.numel()]
        if len(set(storages) - set(map(storage_of, given.tensors))) != len(storages):
            raise Declined("an opaque step's results share memory with its inputs or each other")
        call = guards.opaque_call(function, given.skeleton, made, Autocast.now(self._call.device))
        outputs = [self._tracker.add(t, varying=True) if t.numel() else None for t in made.tensors]
        if piece_inputs is None:
            self.tape.steps.append(Step(call, slots, {}, slots, outputs, pinned=True))
            return
        piece = Piece(call, slots, {}, slots, outputs, pinned=True)
        piece.seen_inputs, piece.seen_outputs = piece_inputs, [*map(exact_copy, made.tensors)]
        self.tape.steps.append(piece)

    def _draw(self, op: Any, about: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        generators = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, torch.Generator)]
        device = self._call.device
        before = None if generators else default_generator_states(device)
        result = op(*args, **kwargs)
        with self._declining():
            if generators and generators[0]._cdata in self._generators:  # type: ignore[attr-defined]
                self._lowering.draw(about, args, kwargs, result)
            elif before == default_generator_states(device):  # Such as dropout in eval mode.
                self._lowering.lower(op, about, args, kwargs, result)
            else:
                raise Declined(f"{UNSEEDED_DRAW}: pass a torch.Generator as an argument")
        return result

    def _finish(self, result: Any) -> None:
        made = flatten_result(result, self._call.device)
        self.tape.outputs = [self._tracker.readable(tensor) for tensor in made.tensors]
        self.tape.skeleton = made.skeleton
        self.tape.prune()

    def _timed(self, read: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        started = time.perf_counter()
        result = read(*args, **kwargs)
        if self._call.device.type != "cpu":
            self.waited_ms += 1000 * (time.perf_counter() - started)
        return result

    def _decline_for(self, error: Exception) -> None:
        known = isinstance(error, Declined)
        self.decline(str(error) if known else f"could not be recorded: {first_line(error)}")

    @contextlib.contextmanager
    def _declining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._decline_for(error)

    @contextlib.contextmanager
    def _stepping_aside(self) -> Iterator[None]:
        on_top = dispatch._get_current_dispatch_mode() is self
        if on_top:
            dispatch._pop_mode()
        current.tracer, self.listening = None, False
        try:
            yield
        finally:
            current.tracer, self.listening = self, self.refusal is None
            if on_top:
                dispatch._push_mode(self)
