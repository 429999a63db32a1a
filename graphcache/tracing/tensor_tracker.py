"""Where each tensor of a recording came from, and whether it depends on the call's data."""

from collections.abc import Sequence

import torch
from torch import Tensor

from graphcache.errors import Declined
from graphcache.tensors.layout import Layout, exact_copy
from graphcache.tensors.pytree import is_dense
from graphcache.tracing import guards
from graphcache.tracing.tape import Slot, Tape

# The originals, since `patches` replaces the methods while recording.
_data_ptr = torch._C.TensorBase.data_ptr
_storage = torch._C.TensorBase.untyped_storage


def storage_of(tensor: Tensor) -> int:
    return _storage(tensor).data_ptr()


def is_borrowed(tensor: Tensor) -> bool:
    """Whether its memory is another library's, as after `from_numpy`."""
    return not _storage(tensor).resizable()


class TensorTracker:
    """Keeps every tensor alive, so that neither an `id` nor an address is used twice."""

    def __init__(
        self, tape: Tape, device: torch.device, weights: Sequence[Tensor], budget_bytes: int
    ) -> None:
        self.device = device
        self.varying: set[int | None] = set()
        """Storages whose content may differ in another call."""
        self.foreign: set[int | None] = set()
        """Storages of the inputs and weights."""
        self.unwritten: set[int | None] = set()
        self._tape = tape
        self._weights = {id(weight): weight for weight in weights}
        self._known: dict[int, tuple[Slot, int, Tensor]] = {}
        self._on_host: dict[int, Tensor] = {}
        self._storages: set[int] = set()
        self._room_bytes = budget_bytes

    def add(self, tensor: Tensor, varying: bool) -> Slot:
        if not is_dense(tensor):
            raise Declined("makes a sparse, nested, quantised or conjugate tensor")
        storage = storage_of(tensor)
        if storage not in self._storages:
            self._storages.add(storage)
            self._room_bytes -= tensor.nbytes
            if self._room_bytes < 0:
                raise Declined("its intermediate results exceed the memory bound")
        if varying:
            self.varying.add(storage)
        slot = self._tape.new_slot(storage)
        self._known[id(tensor)] = (slot, _data_ptr(tensor), tensor)
        return slot

    def add_foreign(self, tensor: Tensor) -> Slot:
        self._storages.add(storage_of(tensor))
        self.foreign.add(storage_of(tensor))
        return self.add(tensor, varying=True)

    def add_constant(self, tensor: Tensor) -> None:
        """Later steps may write to it, so each replay starts from a copy."""
        if tensor.device != self.device:
            self._on_host[id(tensor)] = tensor
        elif tensor.numel():
            slot = self.add(tensor, varying=False)
            seen = self._tape.constant(exact_copy(tensor))
            self._tape.emit(exact_copy, seen)
            self._tape.steps[-1].outputs = slot

    def covers(self, module: torch.nn.Module) -> bool:
        held = (*module.parameters(), *module.buffers())
        return all(id(tensor) in self._weights for tensor in held)

    def knows(self, tensor: Tensor) -> bool:
        return id(tensor) in self._known or id(tensor) in self._on_host

    def slot(self, tensor: Tensor) -> Slot:
        entry = self._known.get(id(tensor))
        if entry is None:
            if id(tensor) not in self._weights:
                raise _unknown(tensor)
            slot = self.add_foreign(tensor)
            self._tape.fixed[slot] = tensor
            return slot
        if entry[1] != _data_ptr(tensor):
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
        if tensor.numel() and (id(tensor) not in self._on_host or not tensor.is_cpu):
            raise _unknown(tensor)

    def varies(self, tensor: Tensor) -> bool:
        if tensor.device != self.device:
            self.check_host(tensor)
            return False
        return tensor.numel() > 0 and self._tape.storages[self.slot(tensor)] in self.varying

    def shielded(self, tensor: Tensor) -> Slot:
        slot, tape = self.readable(tensor), self._tape
        if tape.flag is None or not self.varies(tensor) or id(tensor) in self._weights:
            return slot
        seen = tape.constant(Layout.of(tensor).span(tensor).clone())
        return tape.emit(guards.shield, tape.flag, slot, seen)


def _unknown(tensor: Tensor) -> Declined:
    return Declined(
        f"uses a tensor of unknown origin ({Layout.of(tensor)}): "
        "pass it as an argument, or its module in modules="
    )
