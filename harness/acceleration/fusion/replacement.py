"""Runs one module's work on fused kernels, and leaves to the module each call that they lack."""

import contextlib
import functools
import inspect
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor
from torch.nn import Module

from graphcache.runtime.weights import Weights
from harness.acceleration import conditions
from harness.acceleration.attention.shared import SharedAttention
from harness.acceleration.conditions import Idle
from harness.acceleration.omissions import NotCovered, Omissions
from harness.acceleration.stand_in import StandIn
from harness.acceleration.upstream import network

if TYPE_CHECKING:  # These need Triton, so they are imported when a call can use them.
    from harness.acceleration.fusion.check import Verdict
    from harness.acceleration.fusion.recognition import Recogniser

_verdicts: dict[Hashable, "Verdict"] = {}
"""Of this process, by the module's kind, the device and the arithmetic."""
_MODULE_TABLES = vars(Module()).keys() - {"training"}


class Replacement(StandIn):
    read: ClassVar[Callable[[Module], Any]]
    """Gives the module's weights and its `kind`."""
    call: ClassVar[Callable[[Module], None]]

    def __init__(
        self,
        name: str,
        module: Module,
        method: str,
        omissions: Omissions,
        recognisers: dict[Hashable, "Recogniser"],
        attention: SharedAttention,
    ) -> None:
        """Modules that are alike share a recogniser."""
        super().__init__(name, module, method)
        self._omissions, self._recognisers, self._attention = omissions, recognisers, attention
        self._state: Weights | None = None
        self.clear()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            try:
                work = self._plan_call(args, kwargs)
            except Idle:
                pass
            except NotCovered as reason:
                self.passed[str(reason)] += 1
                self._note(str(reason))
            else:
                self.fused += 1
                with torch.cuda.device(self._device):
                    return work()
        return self.own(*args, **kwargs)

    def clear(self) -> None:
        self.fused = 0
        self.passed: Counter[str] = Counter()
        """The other calls, by reason."""
        self.left_out: dict[str, str] = {}
        """The kernels that the check refused, where others serve in their place."""

    def look(self) -> None:
        """Reads the module anew if anything in it has changed."""
        if self._state is not None and not self._state.refresh():
            return
        self._device = next(self.module.parameters()).device
        self._state = Weights([self.module], self.module, self._device.type)
        self._likeness = _likeness(self.module)
        self._recognisers.pop(self._likeness, None)  # Its class may be what has changed.
        self._recogniser: Recogniser | None = None
        self._prepared: Any = None
        parameters = [
            *inspect.signature(getattr(type(self.module), self.method)).parameters.values()
        ]
        self._names = [each.name for each in parameters[1:]]
        try:
            self._require_own_layers(self._state)
            self._weights = type(self).read(self.module)
        except NotCovered as reason:
            self._weights = reason.with_traceback(None)

    def prepare(self) -> None:
        """Compiles and checks the kernels, if the module computes what they do."""
        try:
            self._prepare_more(self._verdict({}, is_sample=True))
        except Idle:
            pass
        except NotCovered as reason:
            self._note(str(reason))

    def __getstate__(self) -> dict[str, Any]:
        kept = "name", "module", "method", "_omissions", "_recognisers", "_attention"
        return {name: vars(self)[name] for name in kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _state=None)
        self.clear()

    def _plan_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Any]:
        first = args[0] if args else next(iter(kwargs.values()), None)
        if isinstance(first, Tensor) and not first.numel():
            raise Idle
        self.look()
        arguments = dict(zip(self._names, args, strict=False), **kwargs)
        verdict = self._verdict(arguments)
        return self._plan(verdict, arguments)

    def _verdict(self, arguments: dict[str, Any], is_sample: bool = False) -> "Verdict":
        arithmetic = conditions.arithmetic(self._device)
        conditions.require_no_observer()
        self._require_no_hooks()
        if isinstance(self._weights, NotCovered):
            raise NotCovered(*self._weights.args)
        if is_sample:
            arguments = self._sample(arithmetic[0])
        if any(isinstance(x, Tensor) and x.device != self._device for x in arguments.values()):
            raise NotCovered("its inputs are on another device than its weights")
        if self._recogniser is None:
            if self._likeness not in self._recognisers:
                self._recognisers[self._likeness] = self._new_recogniser()
            self._recogniser = self._recognisers[self._likeness]
        self._result_types = self._recogniser.require(arguments, arithmetic)
        key = self._weights.kind, self._device, arithmetic
        if key not in _verdicts:
            with torch.cuda.device(self._device):
                if torch.cuda.is_current_stream_capturing():
                    raise NotCovered("its kernels cannot be checked inside a capture")
                with torch.inference_mode():
                    _verdicts[key] = self._check(arithmetic[0])
        verdict = _verdicts[key]
        if verdict.refusal:
            raise NotCovered(verdict.refusal)
        if self.left_out is not verdict.left_out:
            self.left_out = verdict.left_out
            for kernel, reason in verdict.left_out.items():
                self._omissions.note(f"the {kernel} of {self.name}", reason)
        return verdict

    def _note(self, reason: str) -> None:
        self._omissions.note(part_of(self.name), reason)

    def _require_no_hooks(self) -> None:
        """The module's own hooks run around its `forward`, and so around the kernels too."""
        if self._state is not None and self._state.has_hooks():
            for path, part in self.module.named_modules():
                if path and (part._forward_hooks or part._forward_pre_hooks):
                    raise NotCovered(f"its {path} has a forward hook")

    def _require_own_layers(self, state: Weights) -> None:
        if state.unwatchable:
            raise NotCovered(state.unwatchable)
        for path, part in self.module.named_modules():
            if path and part._compiled_call_impl is not None:
                raise NotCovered(f"its {path} is compiled")

    def _prepare_more(self, verdict: "Verdict") -> None:
        """The kernels whose check depends on more than the module."""

    def _probe(self) -> Any:
        return network.bare_copy(self.module, StandIn)

    def _sample(self, half: torch.dtype) -> dict[str, Any]:
        raise NotImplementedError

    def _new_recogniser(self) -> "Recogniser":
        from harness.acceleration.fusion.recognition import Recogniser

        probe, work = self._probe(), self._work()
        formula = functools.partial(work.formula, type(self).read(probe))
        return Recogniser(probe, self.method, formula, work.FIXED_DIMS)

    def _work(self) -> Any:
        """The module that has its `formula` and its `FIXED_DIMS`."""
        raise NotImplementedError

    def _check(self, half: torch.dtype) -> "Verdict":
        raise NotImplementedError

    def _plan(self, verdict: "Verdict", arguments: Mapping[str, Any]) -> Callable[[], Any]:
        raise NotImplementedError


class FusedBlock(Replacement):
    read, call = network.block_of, network.call_block

    def _prepare_more(self, verdict: "Verdict") -> None:
        from harness.acceleration.attention import choice
        from harness.acceleration.fusion import check, stages

        kind, half = self._weights.kind, torch.get_autocast_dtype("cuda")
        if stages.has_plain_queries(kind) and "queries" in verdict.with_products:
            with contextlib.suppress(NotCovered):  # The attention itself reports that.
                flash = choice.is_usually_flash(kind.channels // kind.heads, self._device, half)
                if said := check.on_chip_flaw(self._device, half, flash):
                    self._omissions.note(
                        f"the queries' attention on the chip of {self.name}", f"its kernels {said}"
                    )

    def _sample(self, half: torch.dtype) -> dict[str, Any]:
        tokens = torch.empty(2, 2, self._weights.kind.channels, dtype=half, device=self._device)
        return {"query": tokens, "key_value": tokens.clone()}

    def _work(self) -> Any:
        from harness.acceleration.fusion import block

        return block

    def _check(self, half: torch.dtype) -> "Verdict":
        from harness.acceleration.fusion import check

        return check.of_block(self._probe(), self._device, half)

    def _plan(self, verdict: "Verdict", arguments: Mapping[str, Any]) -> Callable[[], Any]:
        from harness.acceleration.fusion import block, stages

        half = torch.get_autocast_dtype("cuda")
        self._prepared = self._prepared or stages.Prepared(self._weights)
        fused = stages.Stages(self._prepared, half, verdict.with_products)
        return block.plan(fused, self._attention.get(), arguments, self._result_types)


class FusedCells(Replacement):
    read, call = network.cells_of, network.call_cells

    def _sample(self, half: torch.dtype) -> dict[str, Any]:
        from harness.acceleration.fusion import cells

        return cells.sample(self._weights.kind, self._device, half)

    def _work(self) -> Any:
        from harness.acceleration.fusion import cells

        return cells

    def _check(self, half: torch.dtype) -> "Verdict":
        from harness.acceleration.fusion import check

        return check.of_cells(self._probe(), self.method, self._device, half)

    def _plan(self, verdict: "Verdict", arguments: Mapping[str, Any]) -> Callable[[], Any]:
        from harness.acceleration.fusion import cells

        return cells.plan(self._weights, arguments)


def part_of(module_name: str) -> str:
    return f"the fused kernels of {module_name}"


def _likeness(module: Module) -> Hashable:
    """Equal for modules that differ in nothing but the values of their weights."""

    def plain(value: Any) -> Any:
        if value is None or isinstance(value, int | float | str | tuple):
            return repr(value)
        is_stateless = getattr(value, "__dict__", None) == {} and not callable(value)
        return type(value) if is_stateless and not isinstance(value, Tensor) else id(value)

    found: list[Any] = []
    for path, part in module.named_modules(remove_duplicate=False):
        found += path, type(part), *map(id, part.buffers(recurse=False))
        for name, value in vars(part).items():
            if name not in _MODULE_TABLES and not isinstance(value, StandIn):
                found += name, plain(value)
    found += (
        (n, x.shape, x.dtype, x.device, x.requires_grad) for n, x in module.named_parameters()
    )
    return tuple(found)
