"""The slot of each tensor that a recording has seen."""

from collections import defaultdict
from collections.abc import Container
from typing import NamedTuple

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

    def __init__(self) -> None:
        self.by_id: dict[int, Known] = {}
        self._at_address: dict[int, list[Known]] = defaultdict(list)
        self._remains: dict[int, _Remains] = {}

    def add(self, slot: Slot, address: int, tensor: Tensor) -> None:
        self.by_id[id(tensor)] = known = slot, address, tensor
        self._at_address[address].append(known)

    def on_same_memory(self, tensor: Tensor) -> Slot | None:
        address, layout = address_of(tensor), Layout.of(tensor)
        for slot, _, other in self._at_address.get(address, ()):
            if address_of(other) == address and Layout.of(other) == layout:
                return slot
        remains = self._remains.get(storage_of(tensor))
        return remains.slots.get((address, layout)) if remains else None

    def clear(self) -> None:
        for held in (self.by_id, self._at_address, self._remains):
            held.clear()

    def sweep(self, lasting: Container[int | None]) -> set[int]:
        """Lets go of what nothing else holds, and returns the storages that this freed."""
        kept = [each for each in self.by_id.values() if storage_of(each[2]) in lasting]
        tensors = [
            (WeakIdRef(tensor), slot, address, storage_of(tensor), Layout.of(tensor))
            for slot, address, tensor in self.by_id.values()
            if storage_of(tensor) not in lasting
        ]
        storages = {key: WeakIdRef(each.storage) for key, each in self._remains.items()}
        storages |= {key: WeakIdRef(storage_object(ref())) for ref, _, _, key, _ in tensors}
        gone = {key: each.slots for key, each in self._remains.items()}
        self.clear()
        for known in kept:
            self.add(*known)
        for ref, slot, address, key, layout in tensors:
            if (tensor := ref()) is not None:
                self.add(slot, address, tensor)
            else:
                gone.setdefault(key, {})[address, layout] = slot
        alive = {key: storage for key, ref in storages.items() if (storage := ref()) is not None}
        self._remains = {key: _Remains(alive[key], gone[key]) for key in gone.keys() & alive}
        return storages.keys() - alive
