"""A tape captured as a graph that computes the result and one flag: did every guard hold?"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from graphcache.context import current
from graphcache.errors import Declined, GuardFailed
from graphcache.key import Call
from graphcache.runtime.graph import Graph
from graphcache.runtime.outputs import Outputs
from graphcache.tensors.layout import Buffers, same_bits
from graphcache.tracing.tape import Piece, Slot, Tape, run_steps
from graphcache.tracing.writes import WriteWatch


class _PieceCall:
    """Runs a nested cache between two graphs, and leaves its result where the next one reads."""

    def __init__(self, piece: Piece, values: list[Any], buffers: Buffers) -> None:
        assert isinstance(piece.outputs, list) and piece.state is not None
        self._function, self._state = piece.function, piece.state
        self._reads, self._values, self.buffers = piece.reads, values, buffers
        for slot, tensor in zip(piece.outputs, buffers.tensors, strict=True):
            if slot is not None:
                values[slot] = tensor

    def __call__(self) -> None:
        # A guard may yet fail, and the eager call would then repeat whatever the piece wrote.
        outer, watch = current.watch, WriteWatch(block=True)
        current.watch = watch
        try:
            with self._state.restored():
                results = self._function(*self.inputs())
        finally:
            current.watch = outer
        if watch.wrote:  # The function caught the error that stopped it.
            raise GuardFailed("a nested call may write outside itself")
        self.buffers.fill(results)

    def inputs(self) -> list[Tensor]:
        return [self._values[slot] for slot in self._reads]


class GuardedGraph(Graph):
    def capture(self, tape: Tape, call: Call, outputs: list[Tensor], checks: list[Tensor]) -> None:
        """Captures the tape, and proves on the recorded call that it gives the recorded result."""
        self._flag, self._slots, self._skeleton = tape.flag, tape.outputs, tape.skeleton
        self._generator_states = [generator.get_state() for generator in call.inputs.generators]
        self._stages: list[Callable[[], None]] = []
        inputs = self._place(tape, call)
        for is_piece, steps in itertools.groupby(tape.steps, lambda s: type(s) is Piece):
            if is_piece:
                self._stages += [self._piece_call(s) for s in steps if isinstance(s, Piece)]
            else:
                work = functools.partial(run_steps, list(steps), self._values)
                self._stages.append(self.memory.capture(work))
        self.steps_apart = sum(type(step) is Piece for step in tape.steps)
        self._inputs.fill(call.inputs.tensors)  # Loads its kernels, or a timed replay would.
        self._verify(tape, outputs, checks)
        self._outputs = Outputs(self._results(), inputs, self._weights)
        self._outputs.collect(self._results(), call.inputs.tensors)

    def launch(self, call: Call) -> None:
        self._inputs.fill(call.inputs.tensors)
        call.launched, self._broke_off = True, False
        try:
            for stage in self._stages:
                stage()
        except Exception:  # The eager call that follows raises it again if it is real.
            self._broke_off = True

    def replay(self, call: Call) -> Any:
        if not call.launched:
            self.launch(call)
        result = None if self._broke_off else self._result(self._results(), call)
        if self._broke_off or not self._guards_hold():
            raise GuardFailed("a host read differs from the recorded one")
        for generator, state in zip(call.inputs.generators, self._generator_states, strict=True):
            generator.set_state(state)
        return result

    def release(self) -> None:
        self._stages = []
        super().release()

    def _results(self) -> list[Tensor]:
        return [self._values[slot] for slot in self._slots]

    def _place(self, tape: Tape, call: Call) -> list[Tensor]:
        """Gives the inputs, the weights and the constants their slots. Returns the inputs."""
        self._inputs = self.memory.inputs(call.inputs.tensors)
        placed = dict(tape.fixed)
        constants = [
            slot
            for slot, tensor in placed.items()
            if tape.storages[slot] is None and tensor.device == self.device and tensor.numel()
        ]
        placed.update(zip(constants, self.memory.keep([placed[s] for s in constants]), strict=True))
        # Some kernels are chosen by whether an argument requires gradients.
        inputs = [
            Tensor._make_subclass(Tensor, buffer, True) if original.requires_grad else buffer
            for buffer, original in zip(self._inputs.tensors, call.inputs.originals, strict=True)
        ]
        placed.update((s, t) for s, t in zip(tape.inputs, inputs, strict=True) if s is not None)
        self._values += [placed.get(Slot(number)) for number in range(len(tape.storages))]
        return inputs

    def _piece_call(self, piece: Piece) -> _PieceCall:
        return _PieceCall(piece, self._values, Buffers(self.memory.keep(piece.seen_outputs)))

    def _guards_hold(self) -> bool:
        return self._flag is None or bool(self._values[self._flag])

    def _verify(self, tape: Tape, outputs: list[Tensor], checks: list[Tensor]) -> None:
        """Shows up a native kernel that changed a tensor where no hook could see it."""
        pieces = (step for step in tape.steps if isinstance(step, Piece))
        flags = list(checks)
        for stage in self._stages:
            if isinstance(stage, _PieceCall):
                piece = next(pieces)
                flags += map(same_bits, stage.inputs(), piece.seen_inputs)
                stage.buffers.fill(piece.seen_outputs)
            else:
                stage()
        flags += map(same_bits, self._results(), outputs)
        if self._flag is not None:
            flags.append(self._values[self._flag])
        if flags and not torch.stack(flags).all():
            raise Declined(
                "a replay does not reproduce the call: a kernel bypasses the dispatcher, "
                "is not deterministic, or an opaque step writes to its inputs"
            )
