"""Where each tensor of a recording came from, and whether it depends on the call's data."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from graphcache.errors import TOO_LARGE, Declined
from graphcache.tensors.layout import Layout, address_of, exact_copy, is_dense, storage_of
from graphcache.tracing import guards
from graphcache.tracing.known_tensors import KnownTensors
from graphcache.tracing.tape import Slot, Tape


class Limits(NamedTuple):
    """On the memory that a recording's operators allocate."""

    total_bytes: int
    between_sweeps_bytes: int


class TensorTracker:
    def __init__(
        self, tape: Tape, device: torch.device, weights: Sequence[Tensor], limits: Limits
    ) -> None:
        self.device = device
        self.varying: set[int | None] = set()
        """Storages whose content may differ in another call."""
        self.foreign: set[int | None] = set()
        """Storages of the inputs and weights."""
        self.unwritten: set[int | None] = set()
        self._tape = tape
        self._weights = {id(weight): weight for weight in weights}
        self._weights_at: dict[int, list[Tensor]] = defaultdict(list)
        for weight in weights:
            self._weights_at[address_of(weight)].append(weight)
        self._known = KnownTensors(lasting=self.foreign)
        self._on_host: dict[int, list[Tensor]] = defaultdict(list)
        """By storage."""
        self._storages: set[int] = set()
        self._inputs: set[int] = set()
        self._trusted = {storage_of(weight) for weight in weights}
        """Storages that need no shield."""
        self._limits = limits
        self._made_bytes = self._swept_at_bytes = 0

    def add(self, tensor: Tensor, varying: bool) -> Slot:
        if not is_dense(tensor):
            raise Declined("makes a sparse, nested, quantised or conjugate tensor")
        storage = storage_of(tensor)
        if storage not in self._storages:
            self._count(tensor.nbytes)
            self._storages.add(storage)
        if varying:
            self.varying.add(storage)
        slot = self._tape.new_slot(storage)
        self._known.add(slot, storage, address_of(tensor), tensor)
        return slot

    def let_go(self) -> None:
        """Of every tensor, once the recording is given up."""
        self._known.clear()
        self._on_host.clear()

    def add_foreign(self, tensor: Tensor) -> Slot:
        self._storages.add(storage_of(tensor))
        self.foreign.add(storage_of(tensor))
        return self.add(tensor, varying=True)

    def add_inputs(
        self, tensors: list[Tensor], literals: list[Tensor], read_only: list[range]
    ) -> None:
        with torch._C.DisableTorchFunctionSubclass():
            self._tape.inputs = [self.add_foreign(t) if t.numel() else None for t in tensors]
            self._inputs = set(map(storage_of, tensors))
            for literal in literals:
                self.add_constant(literal)
            # A key/value cache is large, and real numbers that are only read index nothing.
            state = (tensors[position] for places in read_only for position in places)
            self._trusted -= self._inputs
            self._trusted |= {storage_of(t) for t in state if t.is_floating_point()}

    def add_alias(self, made: Tensor, source: Tensor) -> None:
        if source.device == self.device and source.numel():
            self._alias(made, self.slot(source))

    def has_storage(self, storage: int) -> bool:
        return storage in self._storages or storage in self._trusted

    def add_constant(self, tensor: Tensor) -> None:
        """Later steps may write to it, so each replay starts from a copy."""
        if tensor.device != self.device:
            self._on_host[storage_of(tensor)].append(tensor)
        elif tensor.numel():
            slot = self.add(tensor, varying=False)
            seen = self._tape.constant(exact_copy(tensor))
            self._tape.emit(exact_copy, seen)
            self._tape.steps[-1].outputs = slot

    def covers(self, module: torch.nn.Module) -> bool:
        held = (*module.parameters(), *module.buffers())
        return all(id(tensor) in self._weights for tensor in held)

    def add_literal(self, tensor: Tensor) -> None:
        """`torch.tensor` fills a new tensor's memory by itself, and then lifts it."""
        if tensor.device == self.device and id(tensor) in self._known.by_id:
            if self.varies(tensor):
                raise Declined("lifts a tensor that is not new")
            if storage_of(tensor) not in self.unwritten:
                return
            self.unwritten.discard(storage_of(tensor))
        self.add_constant(tensor)

    def slot(self, tensor: Tensor) -> Slot:
        entry = self._known.by_id.get(id(tensor))
        if entry is None:
            if id(tensor) not in self._weights:
                return self._alias(tensor, self._on_same_memory(tensor))
            slot = self.add_foreign(tensor)
            self._tape.fixed[slot] = tensor
            return slot
        if entry[1] != address_of(tensor):
            raise Declined("a tensor's memory was resized or replaced")
        return entry[0]

    def readable(self, tensor: Tensor) -> Slot:
        if tensor.numel() == 0:
            return self._tape.constant(tensor)
        slot = self.slot(tensor)
        if self._tape.storages[slot] in self.unwritten:
            raise Declined("reads memory that no operator wrote: a kernel bypasses the dispatcher")
        return slot

    def check_host(self, tensor: Tensor) -> None:
        if tensor.numel() and (storage_of(tensor) not in self._on_host or not tensor.is_cpu):
            raise _unknown(tensor)

    def varies(self, tensor: Tensor) -> bool:
        if tensor.device != self.device:
            self.check_host(tensor)
            return False
        return tensor.numel() > 0 and self._tape.storages[self.slot(tensor)] in self.varying

    def shielded(self, tensor: Tensor) -> Slot:
        slot, tape = self.readable(tensor), self._tape
        if tape.flag is None or not self.varies(tensor) or tape.storages[slot] in self._trusted:
            return slot
        # One tensor given twice stays one: attention takes another path if `query is key`.
        for step in reversed(tape.steps):
            if step.function is not guards.shield or not isinstance(step.outputs, Slot):
                break
            if step.reads[:2] == [tape.flag, slot] and step.state == tape.state:
                return step.outputs
        seen = tape.constant(Layout.of(tensor).span(tensor).clone())
        return tape.emit(guards.shield, tape.flag, slot, seen)

    def _count(self, nbytes: int) -> None:
        self._made_bytes += nbytes
        if self._made_bytes > self._limits.total_bytes:
            raise Declined(TOO_LARGE)
        if self._made_bytes - self._swept_at_bytes > self._limits.between_sweeps_bytes:
            self._swept_at_bytes = self._made_bytes
            freed = self._known.sweep()
            self._storages -= freed
            self.varying -= freed
            self.unwritten -= freed

    def _alias(self, made: Tensor, source: Slot) -> Slot:
        self._tape.emit(Tensor.detach, source)
        self._tape.steps[-1].outputs = slot = self.add(made, varying=False)
        return slot

    def _on_same_memory(self, tensor: Tensor) -> Slot:
        """`.data` and the factories make new objects unseen. One on an input may be a global."""
        if is_dense(tensor) and tensor.numel() and storage_of(tensor) not in self._inputs:
            for weight in self._weights_at.get(address_of(tensor), ()):
                if Layout.of(weight) == Layout.of(tensor):
                    return self.slot(weight)
            if (slot := self._known.on_same_memory(tensor)) is not None:
                return slot
        raise _unknown(tensor)


def _unknown(tensor: Tensor) -> Declined:
    return Declined(
        f"uses a tensor of unknown origin ({Layout.of(tensor)}): "
        "pass it as an argument, or its module in modules="
    )
