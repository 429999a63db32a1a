"""Stands in for one method of one module, and leaves to it each call that no kernel covers."""

import importlib.util
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch.nn import Module
from torch.nn.modules import module as modules

from graphcache import unwatched
from harness.acceleration.upstream import network, sources
from harness.acceleration.upstream.sources import Changed, Empty, NotCovered

if TYPE_CHECKING:
    from harness.acceleration.fusion.check import Verdict

HAS_TRITON = importlib.util.find_spec("triton") is not None
_verdicts: dict[Hashable, "Verdict"] = {}
"""Of this process, by the module's kind, the device and the arithmetic."""


class Idle(NotCovered):
    """Nothing would be fused in this call, whatever the module."""


def arithmetic(device: torch.device) -> tuple[Any, ...]:
    """The half-precision type first, then the settings by which cuBLAS chooses its kernels."""
    if device.type != "cuda":
        raise Idle("it runs on a CPU")
    half = torch.get_autocast_dtype("cuda")
    if not torch.is_autocast_enabled("cuda") or half.itemsize != 2:
        raise Idle("it runs in fp32, or without autocast")
    if not HAS_TRITON:
        raise Idle("Triton is not installed")
    return (
        half,
        torch._C._get_cublas_allow_fp16_accumulation(),
        torch._C._get_cublas_allow_fp16_reduced_precision_reduction(),
        torch._C._get_cublas_allow_bf16_reduced_precision_reduction(),
        torch._C._get_blas_preferred_backend(),
    )


@unwatched
class Replacement:
    is_fused = True
    method: ClassVar[str]
    replaces: ClassVar[sources.Replaced]

    def __init__(self, name: str, module: Module) -> None:
        self.name, self.module = name, module
        self.clear()
        self._forget()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            try:
                work = self._plan_call(args, kwargs)
            except Empty:
                pass
            except NotCovered as reason:
                self.passed[type(reason) is Idle, str(reason)] += 1
            else:
                self.fused += 1
                with torch.cuda.device(self._weight.device):
                    return work()
        return getattr(type(self.module), self.method)(self.module, *args, **kwargs)

    def clear(self) -> None:
        self.fused = 0
        self.passed: Counter[tuple[bool, str]] = Counter()
        """The other calls, by whether they were idle, and why."""
        self.left_out: dict[str, str] = {}

    def kind(self) -> Any:
        """Raises `NotCovered`. The module is looked at anew only if something in it has changed."""
        now = self._contents()
        if len(now) != len(self._seen) or not all(map(operator.is_, now, self._seen)):
            self._watch()
        if isinstance(self._kind, NotCovered):
            raise type(self._kind)(*self._kind.args)
        return self._kind

    def verdict(self, kind: Any) -> "Verdict":
        device = self._weight.device
        key = kind, device, *arithmetic(device)
        if key not in _verdicts:
            with torch.cuda.device(device):
                if torch.cuda.is_current_stream_capturing():
                    raise NotCovered("its kernels cannot be checked inside a capture")
                with torch.inference_mode():
                    _verdicts[key] = self._check(kind, device, torch.get_autocast_dtype("cuda"))
        return _verdicts[key]

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name, "module": self.module}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.clear()
        self._forget()

    def _plan_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Any]:
        if torch.is_grad_enabled():
            raise Idle("gradients are enabled")
        arithmetic(next(self.module.parameters()).device)
        if modules._global_forward_hooks or modules._global_forward_pre_hooks:
            raise Changed("a global forward hook is registered")
        if torch._C._len_torch_dispatch_stack() or torch.jit.is_tracing():
            raise Changed("it runs under a tracer or a dispatch mode")
        verdict = self.verdict(kind := self.kind())
        if verdict.refusal:
            raise NotCovered(verdict.refusal)
        self.left_out = verdict.left_out
        given = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)]
        if any(each.device != self._weight.device for each in given):
            raise NotCovered("its inputs are on another device than its weights")
        return self._plan(kind, verdict, args, kwargs)

    def _forget(self) -> None:
        self._tables: list[Any] = []
        self._seen: list[Any] = []

    def _contents(self) -> list[Any]:
        return [*itertools.chain.from_iterable(self._tables), *sources.bound(self.replaces)]

    def _watch(self) -> None:
        parts = list(self.module.modules())
        names = "_modules", "_parameters", "_forward_hooks", "_forward_pre_hooks"
        tables = [*map(vars, parts), *(vars(part)[name] for part in parts for name in names)]
        self._tables = [*(table.values() for table in tables), _Classes(parts)]
        self._seen, self._weight = self._contents(), next(self.module.parameters())
        try:
            self._kind = self._describe()
        except NotCovered as reason:
            self._kind = reason.with_traceback(None)

    def _describe(self) -> Any:
        raise NotImplementedError

    def _check(self, kind: Any, device: torch.device, half: torch.dtype) -> "Verdict":
        raise NotImplementedError

    def _plan(self, kind: Any, verdict: "Verdict", args: Any, kwargs: Any) -> Callable[[], Any]:
        raise NotImplementedError


class _Classes:
    """A parametrization changes a module's class."""

    def __init__(self, parts: list[Module]) -> None:
        self._parts = parts

    def __iter__(self) -> Any:
        return map(type, self._parts)


# These import late, since the kernels need Triton.
class FusedBlock(Replacement):
    method, replaces = "forward", sources.BLOCK

    def _describe(self) -> Any:
        return network.block_kind(self.module)

    def _check(self, kind: Any, device: torch.device, half: torch.dtype) -> "Verdict":
        from harness.acceleration.fusion import check

        return check.of_block(self.module, kind, device, half)

    def _plan(self, kind: Any, verdict: "Verdict", args: Any, kwargs: Any) -> Callable[[], Any]:
        from harness.acceleration.fusion import block, stages

        half = torch.get_autocast_dtype("cuda")
        fused = stages.Stages(self.module, kind, half, verdict.with_products)
        return block.plan(fused, *args, **kwargs)


class FusedCells(Replacement):
    method, replaces = "_forward", sources.CELLS

    def _describe(self) -> Any:
        return network.cells_kind(self.module)

    def _check(self, kind: Any, device: torch.device, half: torch.dtype) -> "Verdict":
        from harness.acceleration.fusion import check

        return check.of_cells(self.module, device, half)

    def _plan(self, kind: Any, verdict: "Verdict", args: Any, kwargs: Any) -> Callable[[], Any]:
        from harness.acceleration.fusion import cells

        return cells.plan(self.module, *args, **kwargs)
