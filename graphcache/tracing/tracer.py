"""Runs a call once, eagerly, and keeps what it did as a tape.

`Generator._cdata`, a private name, identifies a generator, whose object the dispatcher replaces.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from graphcache.context import Opaque, current
from graphcache.cost import RECORDING_SLOWDOWN
from graphcache.errors import (
    CHANGES_ARGUMENTS,
    UNSEEDED_DRAW,
    WRITES_TO_INPUTS,
    Declined,
    first_line,
)
from graphcache.key import Call
from graphcache.tensors.layout import exact_copy, same_bits, storage_of
from graphcache.tensors.pytree import Flattened, flatten_result
from graphcache.tensors.rebuild import Rebuilt
from graphcache.tensors.torch_state import (
    TorchState,
    global_random_state,
    kernel_settings,
)
from graphcache.tracing import guards, patches
from graphcache.tracing.intercept import intercepted
from graphcache.tracing.lowering import Lowering
from graphcache.tracing.ops import Kind, Operator, as_called, is_drawing, tensors_in
from graphcache.tracing.tape import Piece, Slot, Step, Tape
from graphcache.tracing.tensor_tracker import Limits, TensorTracker
from graphcache.tracing.writes import WriteWatch


class Tracer:
    """Never changes what the call computes. On a refusal it stops listening and lets it finish."""

    def __init__(
        self,
        call: Call,
        weights: Sequence[Tensor],
        limits: Limits,
        apart: Collection[Any],
        clock: Callable[[], float],
    ) -> None:
        """`apart` are the operators that are known to fail in a capture."""
        self.tape = Tape(TorchState.now(call.device.type))
        self.refusal: str | None = None
        self.listening = True
        self.checks: list[Tensor] = []
        """Device flags that must all be true for the tape to be sound."""
        self.outputs: list[Tensor] = []
        self.waited_ms = 0.0
        self.pieces_ms = 0.0
        self.eager_ms = 0.0
        """An estimate of the host's time in an unrecorded call, less its pieces and waits."""
        self._call, self._clock = call, clock
        self._tracker = TensorTracker(self.tape, call.device, weights, limits)
        self._lowering = Lowering(self.tape, self._tracker, apart)
        self._generators = {generator._cdata for generator in call.inputs.generators}  # type: ignore[attr-defined]
        self._outer_watch = current.watch
        self._stopped_at_error = False

    def record(self, function: Callable[..., Any]) -> Any:
        call, given = self._call, self._call.inputs
        # New objects on the same memory: an argument may also be a weight or a global this once.
        stand_ins = call.with_tensors([tensor.detach() for tensor in given.tensors])
        self._tracker.add_inputs(stand_ins.tensors, stand_ins.literals, given.read_only)
        seeds = [generator.get_state() for generator in given.generators]
        random_state, settings = global_random_state(call.device), kernel_settings()
        try:
            result = self._run(function, stand_ins)
        except Exception as error:
            harmless = self.refusal is None or self._stopped_at_error
            if not harmless or global_random_state(call.device) != random_state:
                raise  # It may have changed something, so it must not run twice.
            # The recording may be at fault: it holds more memory than an eager call does.
            short = isinstance(error, torch.OutOfMemoryError)
            self.decline("ran out of memory" if short else f"the call raised {first_line(error)}")
        else:
            if global_random_state(call.device) != random_state:
                self.decline(UNSEEDED_DRAW)
            if kernel_settings() != settings:
                self.decline("leaves torch's kernel settings changed")
            if self.refusal is None:
                with self._declining(), torch._C.DisableTorchFunctionSubclass():
                    self._finish(result)
            pairs = zip(stand_ins.tensors, given.originals, strict=True)
            return next((original for stand_in, original in pairs if stand_in is result), result)
        finally:
            del self._tracker, self._lowering
        self.tape = Tape(self.tape.state)
        for generator, seed in zip(given.generators, seeds, strict=True):
            generator.set_state(seed)
        with intercepted(self._outer_watch):
            return function(*call.args, **call.kwargs)

    def decline(self, reason: str) -> None:
        self.refusal = self.refusal or reason
        self.listening = False
        if hasattr(self, "_tracker"):  # The rest of the call needs the memory.
            self._tracker.let_go()
            self.tape.steps, self.tape.fixed = [], {}

    def host_read(self, read: Callable[[Tensor], Any], tensor: Tensor) -> Any:
        with self._stepping_aside():
            with self._declining(), torch._C.DisableTorchFunctionSubclass():
                self._lowering.guard_value(tensor)
            return self._timed(read, tensor)

    def alias(self, made: Tensor, source: Tensor) -> None:
        with self._stepping_aside(), self._declining(), torch._C.DisableTorchFunctionSubclass():
            self._tracker.add_alias(made, source)

    def opaque_step(
        self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any], step: Opaque
    ) -> Any:
        apart = step is Opaque.CACHE
        with self._stepping_aside():
            if self.refusal is None:
                with self._declining():
                    given = self._opaque_inputs(function, args, kwargs)
                    before = [exact_copy(tensor) for tensor in given.tensors]
                    is_total = step is Opaque.TOTAL_KERNEL
                    read = self._tracker.readable if is_total else self._tracker.shielded
                    slots = [*map(read, given.originals)]
            if self.refusal is not None:
                with intercepted(self._outer_watch):
                    return function(*args, **kwargs)
            started = self._clock()
            result = self._run_watched(function, args, kwargs)
            if apart:
                self.pieces_ms += 1000 * (self._clock() - started)
            if self.refusal is None:
                with self._declining():
                    self.checks += map(same_bits, given.tensors, before)  # A kernel's own writes.
                    self._add_opaque(function, given, slots, result, before if apart else None)
            return result

    def _run(self, function: Callable[..., Any], stand_ins: Rebuilt) -> Any:
        args, kwargs = stand_ins.value
        was_changed = self._call.change_detector(stand_ins)
        current.tracer, started = self, self._clock()
        try:
            with patches.watched(), intercepted(self._on_operator):
                return function(*args, **kwargs)
        finally:
            current.tracer = None
            spent_ms = 1000 * (self._clock() - started)
            self.eager_ms = (spent_ms - self.pieces_ms - self.waited_ms) / RECORDING_SLOWDOWN
            if was_changed():
                self.decline(CHANGES_ARGUMENTS)
                stand_ins.write_back(self._call.inputs)

    def _on_operator(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self.listening:
            self._stopped_at_error = False
            return self._execute(op, args, kwargs)
        about = as_called(op, args, kwargs)
        self.listening = False
        try:
            if about.draws and is_drawing(about, args, kwargs):
                return self._draw(op, about, args, kwargs)
            if about.may_wait:
                result = self._timed(self._execute, op, args, kwargs)
            else:
                result = self._execute(op, args, kwargs)
            if not (about.is_idle_if_empty and type(result) is Tensor and not result.numel()):
                self._lower(op, about, args, kwargs, result)
            return result
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            # The function may catch it and go on, and no guard would notice on other data.
            self.refusal = self.refusal or f"an operator raised {first_line(error)}"
            self._stopped_at_error = True
            raise
        finally:
            self.listening = self.refusal is None

    def _execute(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        watch = self._outer_watch
        return op(*args, **kwargs) if watch is None else watch(op, args, kwargs)

    def _lower(self, op: Any, about: Operator, args: Any, kwargs: Any, result: Any) -> None:
        try:
            if torch._C._len_torch_dispatch_stack():
                raise Declined("enters a dispatch mode")
            is_view = about.kind is Kind.VIEW
            # Half of all operators are views, which no state changes unless gradients are tracked.
            if not is_view or not args or args[0].requires_grad:
                self.tape.state = self.tape.state.updated(about.kernel_matters)
            tracked = not is_view and torch.is_grad_enabled()
            if tracked and any(tensor.requires_grad for tensor in tensors_in([result])):
                raise Declined("takes gradients inside the call")
            self._lowering.lower(op, about, args, kwargs, result)
        except Exception as error:
            self._decline_for(error)

    def _run_watched(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        outer = self._outer_watch
        current.watch = watch = WriteWatch(block=outer is not None and outer.blocks)
        try:
            with intercepted(watch):
                return function(*args, **kwargs)
        except Exception as error:
            self.decline(f"an opaque step raised {first_line(error)}")
            raise
        finally:
            current.watch = outer
            if watch.wrote:
                self.decline(f"an opaque step or a nested cache {WRITES_TO_INPUTS}, or may do so")
                if outer is not None:
                    outer.report()

    def _opaque_inputs(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Flattened:
        owner = getattr(function, "__self__", function)
        if isinstance(owner, torch.nn.Module) and not self._tracker.covers(owner):
            raise Declined("an opaque step has weights of unknown origin: add it to modules=")
        given = Flattened((args, kwargs), self._call.device.type)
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
        device = self._call.device
        made = flatten_result(result, device)
        storages = [storage_of(t) for t in made.tensors if t.numel()]
        if len(set(storages)) != len(storages) or any(map(self._tracker.has_storage, storages)):
            raise Declined("an opaque step's results share memory with its inputs or each other")
        call = guards.opaque_call(function, given.skeleton, made, device.type)
        outputs = [
            self._tracker.add(t, varying=True) if t.numel() else None for t in made.originals
        ]
        self.tape.state = TorchState.now(device.type)
        if piece_inputs is None:
            self.tape.add(Step(call, slots, {}, slots, outputs, pinned=True))
            return
        piece = Piece(call, slots, {}, slots, outputs, pinned=True)
        piece.seen_inputs, piece.seen_outputs = piece_inputs, [*map(exact_copy, made.tensors)]
        self.tape.add(piece)

    def _draw(self, op: Any, about: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        generators = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, torch.Generator)]
        self.tape.state = self.tape.state.updated(about.kernel_matters)
        result = self._execute(op, args, kwargs)
        if generators and generators[0]._cdata in self._generators:  # type: ignore[attr-defined]
            with self._declining():
                self._lowering.draw(about, args, kwargs, result)
        else:
            self.decline(UNSEEDED_DRAW)
        return result

    def _finish(self, result: Any) -> None:
        made = flatten_result(result, self._call.device)
        self.tape.outputs = [self._tracker.readable(tensor) for tensor in made.originals]
        self.tape.skeleton, self.outputs = made.skeleton, made.tensors
        self.tape.prune()

    def _timed(self, read: Callable[..., Any], /, *args: Any) -> Any:
        started = self._clock()
        result = read(*args)
        if self._call.device.type != "cpu":
            self.waited_ms += 1000 * (self._clock() - started)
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
        current.tracer, self.listening = None, False
        try:
            with intercepted(None):
                yield
        finally:
            current.tracer, self.listening = self, self.refusal is None
