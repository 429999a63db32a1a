"""Writes one operator call, already run, onto a tape."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from graphcache.errors import WRITES_TO_INPUTS, Declined
from graphcache.tensors.layout import is_borrowed, storage_of
from graphcache.tracing import guards
from graphcache.tracing.ops import (
    DRAWS_BY_SHAPE,
    READ_NUMBERS,
    TRANSFERS,
    UNINITIALISED,
    Kind,
    Operator,
    tensors_in,
    written_by,
)
from graphcache.tracing.tape import Slot, SlotList, Step, Tape, as_piece
from graphcache.tracing.tensor_tracker import TensorTracker

Args = Sequence[Any]
Kwargs = dict[str, Any]
_MASKS = (torch.bool, torch.uint8)
# One tensor in and a new one out. They are the commonest operators, and so get a short cut.
_SIMPLE_VIEWS = {"select", "slice", "unsqueeze", "view", "expand", "transpose"}


class Lowering:
    def __init__(self, tape: Tape, tracker: TensorTracker, apart: Collection[Any]) -> None:
        self._tape = tape
        self._tracker = tracker
        self._apart = apart

    def lower(self, op: Any, about: Operator, args: Args, kwargs: Kwargs, result: Any) -> None:
        match about.kind:
            case Kind.TOTAL | Kind.VIEW if not about.written and args and result is args[0]:
                return  # A conversion that had nothing to do.
            case Kind.METADATA:
                return
            case Kind.VIEW if about.name in _SIMPLE_VIEWS and self._is_on_device(args[0], result):
                self._simple_view(op, args, kwargs, result)
            case Kind.HOST_READ:
                self.guard_value(args[0])
            case Kind.HOST_CONSTANT:
                self._host_constant(args[0], result)
            case Kind.COMPARISON:
                self._comparison(about, args, kwargs, result)
            case _ if about.name in READ_NUMBERS and not about.written:
                numbers = [self._number(arg) if isinstance(arg, Tensor) else arg for arg in args]
                self._tensor_operation(op.overloadpacket.default, about, numbers, kwargs, result)
            case _:
                self._tensor_operation(op, about, args, kwargs, result)

    def guard_value(self, tensor: Tensor) -> None:
        if tensor.device != self._tracker.device:
            self._tracker.check_host(tensor)
            return
        slot = self._tracker.readable(tensor)
        if self._tracker.varies(tensor):
            self._guard(guards.value_is, slot, self._tape.constant(tensor.clone()))

    def draw(self, about: Operator, args: Args, kwargs: Kwargs, result: Tensor) -> None:
        """The generator's state is part of the key, so what it gave is a constant."""
        in_place = about.name in DRAWS_BY_SHAPE and about.kind is not Kind.DYNAMIC
        given = tensors_in([*args[in_place:], *kwargs.values()])
        if any(map(self._tracker.varies, given)) or (about.written and not in_place):
            raise Declined(f"a random draw depends on the data ({about.name})")
        if not in_place or result.device != self._tracker.device:
            self._tracker.add_constant(result)
        elif result.numel():
            target, seen = self._tracker.slot(result), self._tape.constant(result.clone())
            writes = self._mark_written([result], varying=False)
            self._tape.add(Step(Tensor.copy_, (target, seen), {}, [target, seen], None, writes))

    def _is_on_device(self, given: Tensor, result: Tensor) -> bool:
        return result.numel() > 0 and given.device == self._tracker.device

    def _simple_view(self, op: Any, args: Args, kwargs: Kwargs, result: Tensor) -> None:
        source = self._tracker.slot(args[0])
        output = self._tracker.add(result, varying=False)
        self._tape.add(Step(op, (source, *args[1:]), kwargs, [source], output, operator=op))

    def _number(self, tensor: Tensor) -> Any:
        self.guard_value(tensor)
        return tensor.item()

    def _guard(self, check: Any, *args: Any) -> None:
        self._tape.flag = self._tape.emit(check, self._tape.flag, *args)

    def _host_constant(self, given: Tensor, result: Tensor) -> None:
        if given.numel() and is_borrowed(given):
            raise Declined("uses a tensor of unknown origin, which shares a NumPy array's memory")
        self._tracker.add_literal(result)

    def _comparison(self, about: Operator, args: Args, kwargs: Kwargs, seen: bool) -> None:
        left, right, *tolerances = args
        varies = [self._tracker.varies(left), self._tracker.varies(right)]
        if not any(varies) or (about.name == "equal" and left.shape != right.shape):
            return
        compare = torch.eq if about.name == "equal" else torch.isclose
        slots = self._tracker.readable(left), self._tracker.readable(right)
        elements = self._tape.emit(compare, *slots, *tolerances)
        self._tape.steps[-1].kwargs = kwargs
        self._guard(guards.all_is, elements, seen)

    def _tensor_operation(
        self, op: Any, about: Operator, args: Args, kwargs: Kwargs, result: Any
    ) -> None:
        tracker = self._tracker
        given = tensors_in([*args, *kwargs.values()] if kwargs else args)
        made = [result] if isinstance(result, Tensor) else tensors_in([result])
        if any(tensor.device != tracker.device for tensor in (*made, *given)):
            if self._crosses_devices(about, args, given, made):
                return
        elif about.kind is Kind.NONZERO and tracker.varies(args[0]):
            self._nonzero(args[0], result)
            return
        if about.kind in (Kind.DYNAMIC, Kind.NONZERO):
            if about.written or any(map(tracker.varies, given)):
                raise Declined(f"a shape or value depends on the data in an unknown way ({op})")
            for tensor in made:
                self._fresh_constant(tensor, given)
            return
        if about.name.startswith("as_strided") and (
            args[0].numel() == 0 or storage_of(args[0]) in tracker.foreign
        ):
            raise Declined("addresses an input's storage directly (as_strided)")
        self._step(op, about, args, kwargs, result, given)

    def _crosses_devices(
        self, about: Operator, args: Args, given: list[Tensor], made: list[Tensor]
    ) -> bool:
        """Deals with work on the host, and says whether that was all there is to record."""
        tracker = self._tracker
        for tensor in given:
            if tensor.device != tracker.device:
                tracker.check_host(tensor)
        on_device = [tensor for tensor in given if tensor.device == tracker.device]
        if on_device and all(tensor.device == tracker.device for tensor in made):
            return False
        if on_device and about.kind is not Kind.FACTORY:
            if about.name not in TRANSFERS:
                raise Declined(f"{about.name} moves data off the device")
            self.guard_value(args[1] if about.name == "copy_" else args[0])
        for tensor in made:
            if not tensor.is_cpu and tensor.device != tracker.device:
                raise Declined(f"uses a second device, {tensor.device}")
            tracker.add_constant(tensor)
        return True

    def _fresh_constant(self, tensor: Tensor, given: list[Tensor]) -> None:
        if tensor.numel() and storage_of(tensor) in map(storage_of, given):
            raise Declined("takes a view whose bounds are held in a tensor")
        self._tracker.add_constant(tensor)

    def _nonzero(self, mask: Tensor, result: Tensor) -> None:
        slot = self._tracker.readable(mask)
        self._guard(guards.count_is, slot, len(result))
        if result.numel():
            self._tape.emit(guards.nonzero, slot, len(result), result.stride())
            self._tape.steps[-1].outputs = self._tracker.add(result, varying=True)

    def _step(
        self, op: Any, about: Operator, args: Args, kwargs: Kwargs, result: Any, given: list[Tensor]
    ) -> None:
        tracker = self._tracker
        written = written_by(about, args, kwargs) if about.written else []
        unlisted = about.kind is Kind.UNLISTED
        reads_values = about.kind not in (Kind.FACTORY, Kind.VIEW)
        varying = reads_values and any([tracker.varies(tensor) for tensor in given])
        if unlisted and not written and not _only_tensors(result):
            if varying:
                raise Declined(f"a value reaches the host in an unknown way ({op})")
            return

        reads: list[Slot] = []
        # A view of a shield would not share its base's later changes, whatever the schema says.
        shared = set(map(storage_of, tensors_in([result]))) if unlisted else set()
        exposed = (
            [*written, *(tensor for tensor in given if storage_of(tensor) in shared)]
            if unlisted
            else written
        )
        function = guards.with_shapes(op, guards.shapes_of(result)) if unlisted else op
        if about.kind is Kind.INDEXING and self._is_masked_fill(about, args):
            reads += tracker.slot(args[0]), tracker.readable(args[1][0])
            function, encoded = guards.fill_where, [*reads, args[2].item()]
        else:
            encoded = [
                self._encode(arg, about, position == about.index_position, exposed, reads)
                for position, arg in enumerate(args)
            ]
        named = {
            name: self._encode(arg, about, False, exposed, reads) for name, arg in kwargs.items()
        }
        writes = self._mark_written(written, varying) if written else []
        outputs = self._outputs(result, given, varying)
        if about.name in UNINITIALISED and type(outputs) is Slot:
            tracker.unwritten.add(self._tape.storages[outputs])
        pinned = unlisted and varying
        step = Step(function, encoded, named, reads, outputs, writes, pinned, operator=op)
        if about.breaks_captures or (self._apart and op in self._apart):
            made = tensors_in([result])
            if written or set(map(storage_of, made)) & set(map(storage_of, given)) - {0}:
                raise Declined(f"{op} cannot be captured")
            step = as_piece(step, result)
        self._tape.add(step)

    def _is_masked_fill(self, about: Operator, args: Args) -> bool:
        """`x[mask] = 1` holds for any number of set elements, so it needs no guard."""
        if about.name != "index_put_" or len(args[1]) != 1 or any(args[3:]):
            return False
        mask, value = args[1][0], args[2]
        return (
            mask.dtype is torch.bool
            and mask.device == self._tracker.device
            and args[0].numel() > 0
            and value.numel() == 1
            and not self._tracker.varies(value)
        )

    def _encode(
        self, arg: Any, about: Operator, is_index: bool, exposed: list[Tensor], reads: list[Slot]
    ) -> Any:
        if isinstance(arg, Tensor):
            reads.append(self._argument(arg, about, is_index, exposed))
            return reads[-1]
        if not isinstance(arg, list | tuple) or not any(isinstance(a, Tensor) for a in arg):
            return arg
        items = SlotList()
        for item in arg:
            if not isinstance(item, Tensor):
                items.append(item)
            elif is_index and about.kind is Kind.INDEXING and item.dtype in _MASKS:
                items += self._positions(item)
            else:
                items.append(self._argument(item, about, is_index, exposed))
        reads += [item for item in items if type(item) is Slot]
        return items

    def _argument(
        self, tensor: Tensor, about: Operator, is_index: bool, exposed: list[Tensor]
    ) -> Slot:
        tracker = self._tracker
        if tensor.device != tracker.device:
            # A host scalar travels as a kernel argument; anything else would be a copy.
            stays = tensor.dim() == 0 and about.kind is Kind.TOTAL and about.name not in TRANSFERS
            return self._tape.constant(tensor.clone() if stays else tensor.to(tracker.device))
        if tensor.numel() == 0:
            return self._tape.constant(tensor)
        if about.kind in (Kind.FACTORY, Kind.VIEW) or any(tensor is other for other in exposed):
            return tracker.slot(tensor)
        if about.kind is Kind.UNLISTED or (is_index and about.kind is Kind.INDEXING):
            return tracker.shielded(tensor)
        return tracker.readable(tensor)

    def _positions(self, mask: Tensor) -> list[Slot]:
        if mask.dim() == 0:
            raise Declined("indexes with a mask that has no dimensions")
        if not self._tracker.varies(mask):
            found = mask.nonzero().to(self._tracker.device)
            return [self._tape.constant(column) for column in found.unbind(1)]
        slot, count = self._tracker.readable(mask), int(mask.count_nonzero())
        self._guard(guards.count_is, slot, count)
        positions = self._tape.emit(guards.nonzero, slot, count)
        return [self._tape.emit(torch.select, positions, 1, axis) for axis in range(mask.dim())]

    def _mark_written(self, written: list[Tensor], varying: bool) -> list[int]:
        storages = [storage_of(tensor) for tensor in written if tensor.numel()]
        if not self._tracker.foreign.isdisjoint(storages):
            raise Declined(WRITES_TO_INPUTS)
        self._tracker.unwritten.difference_update(storages)
        if varying:
            self._tracker.varying.update(storages)
        return storages

    def _outputs(
        self, result: Any, given: list[Tensor], varying: bool
    ) -> Slot | list[Slot | None] | None:
        def output(tensor: Any) -> Slot | None:
            if tensor is None or tensor.numel() == 0 or any(tensor is other for other in given):
                return None
            return self._tracker.add(tensor, varying)

        if isinstance(result, list | tuple):
            return [output(tensor) for tensor in result]
        return output(result)


def _only_tensors(result: Any) -> bool:
    if isinstance(result, list | tuple):
        return all(item is None or isinstance(item, Tensor) for item in result)
    return isinstance(result, Tensor)
