"""A tape captured as a graph that computes the result and one flag: did every guard hold?"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from graphcache.errors import Declined, GuardFailed
from graphcache.key import Call
from graphcache.runtime.graph import Graph
from graphcache.tensors.layout import Buffer, exact_copy, same_bits
from graphcache.tensors.pytree import Flattened, rebuild
from graphcache.tensors.torch_state import autocast_cache_off
from graphcache.tracing.tape import Piece, Slot, Tape, run_steps


class _PieceCall:
    """Runs a nested cache between two graphs, and leaves its result where the next one reads."""

    def __init__(self, piece: Piece, values: list[Any], buffers: list[Buffer]) -> None:
        self._function, self._reads, self._values = piece.function, piece.reads, values
        self._buffers = buffers
        assert isinstance(piece.outputs, list)
        for slot, buffer in zip(piece.outputs, self._buffers, strict=True):
            if slot is not None:
                values[slot] = buffer.tensor

    def __call__(self) -> None:
        self.deliver(self._function(*self.inputs()))

    def inputs(self) -> list[Tensor]:
        return [self._values[slot] for slot in self._reads]

    def deliver(self, results: Sequence[Tensor]) -> None:
        for buffer, tensor in zip(self._buffers, results, strict=True):
            buffer.fill(tensor)


class GuardedGraph(Graph):
    def capture(self, tape: Tape, call: Call, result: Any, checks: list[Tensor]) -> None:
        """Captures the tape, and proves on the recorded call that it gives the recorded result."""
        self._flag, self._outputs, self._skeleton = tape.flag, tape.outputs, tape.skeleton
        self._generator_states = [generator.get_state() for generator in call.inputs.generators]
        self._stages: list[Callable[[], None]] = []
        self._place(tape, call)
        with self._as_recorded(), autocast_cache_off():
            for is_piece, steps in itertools.groupby(tape.steps, lambda s: type(s) is Piece):
                if is_piece:
                    self._stages += [self._piece_call(s) for s in steps if isinstance(s, Piece)]
                else:
                    work = functools.partial(run_steps, list(steps), self._values)
                    self._stages.append(self._pool.capture(work))
            self._verify(tape, result, checks)
        self.nbytes = self._pool.nbytes()

    def replay(self, call: Call) -> Any:
        self._load(call)
        try:
            with self._as_recorded():
                for stage in self._stages:
                    stage()
        except Exception as error:  # The eager call that follows raises it again if it is real.
            raise GuardFailed(str(error)) from None
        outputs = [exact_copy(self._values[slot]) for slot in self._outputs]
        if not self._guards_hold():
            raise GuardFailed("a host read differs from the recorded one")
        for generator, state in zip(call.inputs.generators, self._generator_states, strict=True):
            generator.set_state(state)
        return rebuild(self._skeleton, outputs)

    def release(self) -> None:
        self._stages = []
        super().release()

    def _place(self, tape: Tape, call: Call) -> None:
        """Gives the inputs, the weights and the constants their slots."""
        self._inputs = self._buffers(call.inputs.tensors)
        placed = dict(tape.fixed)
        constants = [
            slot
            for slot, tensor in placed.items()
            if tape.storages[slot] is None and tensor.device == self.device and tensor.numel()
        ]
        placed.update(zip(constants, self._pool.keep([placed[s] for s in constants]), strict=True))
        for slot, buffer in zip(tape.inputs, self._inputs, strict=True):
            if slot is not None:
                placed[slot] = buffer.tensor
        self._values += [placed.get(Slot(number)) for number in range(len(tape.storages))]

    def _piece_call(self, piece: Piece) -> _PieceCall:
        return _PieceCall(piece, self._values, self._buffers(piece.seen_outputs))

    def _guards_hold(self) -> bool:
        return self._flag is None or bool(self._values[self._flag])

    def _verify(self, tape: Tape, result: Any, checks: list[Tensor]) -> None:
        """Shows up a native kernel that changed a tensor where no hook could see it."""
        pieces = (step for step in tape.steps if isinstance(step, Piece))
        flags = list(checks)
        for stage in self._stages:
            if isinstance(stage, _PieceCall):
                piece = next(pieces)
                flags += map(same_bits, stage.inputs(), piece.seen_inputs)
                stage.deliver(piece.seen_outputs)
            else:
                stage()
        outputs = [self._values[slot] for slot in self._outputs]
        flags += map(same_bits, outputs, Flattened(result).tensors)
        if self._flag is not None:
            flags.append(self._values[self._flag])
        if flags and not torch.stack(flags).all():
            raise Declined(
                "a replay does not reproduce the call: a kernel bypasses the dispatcher, "
                "is not deterministic, or an opaque step writes to its inputs"
            )

    @contextlib.contextmanager
    def _as_recorded(self) -> Iterator[None]:
        # The tape already holds autocast's casts, and may write to inference tensors.
        with torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            yield
