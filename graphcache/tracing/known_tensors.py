"""The slot of each tensor that a recording has seen."""

from collections import defaultdict
from collections.abc import Container
from typing import Any, NamedTuple

from torch import Tensor, UntypedStorage
from torch.utils.weak import WeakIdRef

from graphcache.tensors.layout import Layout, address_of, storage_object, storage_of
from graphcache.tracing.tape import Slot

Known = tuple[Slot, int, Tensor]
"""With the address that it had when it was first seen."""


class _Remains(NamedTuple):
    """A storage that is in use, though some of the tensors that were seen on it are gone."""

    storage: UntypedStorage
    slots: dict[tuple[int, Layout], Slot]
    """By those tensors' addresses and layouts."""


class KnownTensors:
    """Holds them between sweeps, so that neither an `id` nor an address is used twice unnoticed."""

    def __init__(self, lasting: Container[int | None]) -> None:
        """`lasting` are the storages that outlive the call."""
        self.by_id: dict[int, Known] = {}
        self._at_address: dict[int, list[Known]] = defaultdict(list)
        self._lasting = lasting
        self._mortal: list[tuple[int, Known]] = []
        self._remains: dict[int, _Remains] = {}

    def add(self, slot: Slot, storage: int, address: int, tensor: Tensor) -> None:
        self.by_id[id(tensor)] = known = slot, address, tensor
        self._at_address[address].append(known)
        if storage not in self._lasting:
            self._mortal.append((storage, known))

    def on_same_memory(self, tensor: Tensor) -> Slot | None:
        address, layout = address_of(tensor), Layout.of(tensor)
        for slot, _, other in self._at_address.get(address, ()):
            if address_of(other) == address and Layout.of(other) == layout:
                return slot
        remains = self._remains.get(storage_of(tensor))
        return remains.slots.get((address, layout)) if remains else None

    def clear(self) -> None:
        for held in (self.by_id, self._at_address, self._mortal, self._remains):
            held.clear()

    def sweep(self) -> set[int]:
        """Lets go of what nothing else holds, and returns the storages that this freed."""
        gone = {key: each.slots for key, each in self._remains.items()}
        tensors, storages = self._weaken()
        for ref, slot, key, address, layout in tensors:
            if (tensor := ref()) is not None:
                self.add(slot, key, address, tensor)
            else:
                gone.setdefault(key, {})[address, layout] = slot
        alive = {key: storage for key, ref in storages.items() if (storage := ref()) is not None}
        self._remains = {key: _Remains(alive[key], gone[key]) for key in gone.keys() & alive}
        return storages.keys() - alive

    def _weaken(self) -> tuple[list[tuple[Any, Slot, int, int, Layout]], dict[int, Any]]:
        """Gives up every hold on the call's own tensors and storages, for weak references."""
        tensors = []
        storages = {key: WeakIdRef(each.storage) for key, each in self._remains.items()}
        for key, (slot, address, tensor) in self._mortal:
            tensors.append((WeakIdRef(tensor), slot, key, address, Layout.of(tensor)))
            if key not in storages:
                storages[key] = WeakIdRef(storage_object(tensor))
            self.by_id.pop(id(tensor), None)
            self._at_address.pop(address, None)
        self._mortal, self._remains = [], {}
        return tensors, storages
