"""The public wrapper."""

import threading
import types
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.nn import Module

from graphcache.backends.base import Backend
from graphcache.backends.cuda import CudaBackend
from graphcache.context import REACHES, Opaque, Scope, current
from graphcache.errors import Declined, GraphCacheWarning
from graphcache.key import Call, check_context
from graphcache.policy import Payback, Policy, Trial
from graphcache.runtime import idle
from graphcache.runtime.dispatcher import Dispatcher
from graphcache.runtime.memory import SharedMemory
from graphcache.runtime.target import Target
from graphcache.runtime.weights import Weights
from graphcache.stats import LayoutStats, Timing
from graphcache.tracing.intercept import intercepted, register

_MAX_GROUPS = 256
_RUNTIME_STATE = (
    "_dispatcher",
    "_weights",
    "_lock",
    "_calls_left",
    "_group",
    "_repeats",
    "_calls_seen",
    "_held_groups",
    "_calls",
    "_fruitless",
    "bypassed",
)


class GraphCache:
    """Replays a module's or a function's inference as CUDA graphs.

    Args:
        target: A module, which is wrapped in place until `remove`, or a function, for which
            the cache is the replacement to call.
        guarded: Record the call and turn its host reads into guards, in place of capturing
            it as it stands.
        policy: When to capture. By default `Payback()` if guarded, else `Trial()`.
        modules: The modules whose weights a function uses.
        max_memory_share: No graph is kept that takes the graphs of all caches on its device
            past this share of the device's memory.
        max_recording_share: A recording is given up once its intermediate results add up to more
            than this share of the device's memory. By default `max_memory_share`.
        memory: A `SharedMemory`, in which graphs overwrite each other's intermediate results.
        verify: Also runs every Nth replay eagerly, and compares the two. On a
            difference it warns, answers with the eager result and drops the graph.
        warn: Warns once if many calls have passed and none was replayed.
        backend: For tests: `graphcache.host.HostBackend()` runs guards on the CPU.
    """

    _group: Hashable
    _weights: Weights | None

    def __init__(
        self,
        target: Callable[..., Any],
        *,
        guarded: bool = False,
        policy: Policy | None = None,
        modules: Sequence[Module] = (),
        max_memory_share: float = 0.1,
        backend: Backend | None = None,
        verify: int = 0,
        warn: bool = True,
        max_recording_share: float | None = None,
        memory: SharedMemory | None = None,
    ) -> None:
        if not callable(target):
            raise TypeError(f"GraphCache wraps a module or a function, not {type(target).__name__}")
        recording_share = max_memory_share if max_recording_share is None else max_recording_share
        shares = {"max_memory_share": max_memory_share, "max_recording_share": recording_share}
        for name, share in shares.items():
            if not 0 < share <= 1:
                raise ValueError(f"{name} must be in (0, 1], not {share}")
        if not isinstance(verify, int) or verify < 0:
            raise ValueError(f"verify must be a whole number of replays, or 0, not {verify}")
        self._verify, self._warn, self._shared = verify, warn, memory
        self._module = target if isinstance(target, Module) else None
        self._function = target if self._module is None else vars(target).get("forward")
        if isinstance(self._function, GraphCache):
            raise ValueError("this already has a GraphCache: call remove() on that one first")
        owner = getattr(target, "__self__", target)
        self._modules = [*modules, *([owner] if isinstance(owner, Module) else [])]
        self._guarded = guarded
        self._policy = policy or (Payback() if guarded else Trial())
        self._shares = max_memory_share, recording_share
        self._backend = backend or CudaBackend()
        self._removed = False
        self._start_empty()
        if backend is not None or torch.cuda.is_available():
            register()  # Once in a process, and here so that no call pays for it.
        if self._module is not None:
            self._module.forward = self

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        if self._function is not None:
            return self._function
        assert self._module is not None
        return types.MethodType(type(self._module).forward, self._module)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or self._removed:
            if self._function is not None:
                return self._function(*args, **kwargs)
            return type(self._module).forward(self._module, *args, **kwargs)  # type: ignore[union-attr,arg-type]
        if current.tracer is not None:
            return current.tracer.opaque_step(self, args, kwargs, Opaque.CACHE)
        # A graph has one set of buffers, so a second thread or a recursive call runs eagerly.
        if not self._lock.acquire(blocking=False):
            return self._bypass("the cache is serving another call", args, kwargs)
        try:
            if current.watch is None:
                return self._serve(args, kwargs)
            with intercepted(None):  # The watch is on the function, and not on the cache's buffers.
                return self._serve(args, kwargs)
        finally:
            self._lock.release()

    def expect(self, calls: int, group: Hashable = None) -> None:
        """Announces how many calls are to come, the next one included, for `Payback` to weigh.

        A caller who can tell beforehand that some calls differ, as by a fold's size, names
        the next call's `group` and counts that group alone. Nested caches inherit the hint.
        """
        if calls < 0:
            raise ValueError(f"calls must be 0 or more, not {calls}")
        if len(self._calls_seen) >= _MAX_GROUPS and group not in self._calls_seen:
            del self._calls_seen[oldest := next(iter(self._calls_seen))]
            self._held_groups.pop(oldest, None)
        self._calls_left, self._group = calls, group

    def expect_repeats(self) -> None:
        """Says that the next call's layout is one that the announced calls will show again.

        `Payback` then records a guarded call at once, without first timing an eager one.
        """
        self._repeats = True

    def pass_through(self, reason: str, /, *args: Any, **kwargs: Any) -> Any:
        """Makes a call that is known not to repeat, without the cost of its key.

        Nested caches still get the hint, and `bypassed` counts the call under `reason`.
        """
        if self._removed or current.tracer is not None:
            return self.__wrapped__(*args, **kwargs)
        outer = current.scope
        current.scope = self._scope(outer)
        try:
            return self._bypass(reason, args, kwargs)
        finally:
            current.scope = outer

    def stats(self) -> list[LayoutStats]:
        """A copy of each layout's record, least recently called first. It changes no graph."""
        with self._lock:
            if self._dispatcher is None:
                return []
            self._dispatcher.target.timings.read()
            return [layout.copy() for layout in self._layouts()]

    @property
    def held_bytes(self) -> int:
        """The device memory that this cache's graphs hold now."""
        entries = self._dispatcher.target.entries.with_graphs() if self._dispatcher else []
        return sum(graph.nbytes for entry in entries if (graph := entry.graph))

    @property
    def replays(self) -> int:
        return self._dispatcher.replayer.replays if self._dispatcher else 0

    @property
    def overflowed(self) -> bool:
        """Whether a recording was given up at `max_recording_share`."""
        return self._dispatcher is not None and self._dispatcher.target.overflowed

    @property
    def refusals(self) -> set[str]:
        """The reasons for which calls could not be replayed safely, whatever that would save."""
        return self._dispatcher.target.refusals if self._dispatcher else set()

    def clear(self) -> None:
        """Frees every graph, and forgets every measurement and hint."""
        with self._lock:
            if self._dispatcher is not None:
                self._dispatcher.target.entries.release_graphs("cleared")
            if self._weights is not None:  # Kept, since walking the modules takes a call's time.
                self._weights.refresh()
            self._forget()

    def remove(self) -> None:
        """Clears the cache and takes it off: later calls go straight to the target."""
        self.clear()
        self._removed, self._weights = True, None
        if self._module is not None and vars(self._module).get("forward") is self:
            del self._module.forward
            if self._function is not None:
                self._module.forward = self._function

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _RUNTIME_STATE}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_empty()

    def _start_empty(self) -> None:
        self._lock = self._shared.lock if self._shared else threading.Lock()
        self._weights = None
        self._forget()

    def _forget(self) -> None:
        self._dispatcher: Dispatcher | None = None
        self._calls = self._fruitless = self._calls_left = 0
        self._group, self._repeats = None, False
        self._calls_seen: Counter[Hashable] = Counter()
        self._held_groups: dict[Hashable, str] = {}
        self.bypassed: Counter[str] = Counter()
        """How many calls passed straight through, by reason."""

    def _serve(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outer = current.scope
        self._calls += 1
        if self._calls == idle.PATIENCE and self._warn and outer is None:
            self._warn_if_idle()
        current.scope = scope = self._scope(outer)
        stopwatch = None
        try:
            try:
                if scope.calls_left is not None and self._group in self._held_groups:
                    scope.hold = self._held_groups[self._group]
                    raise Declined(idle.GROUP_DECLINED)
                dispatcher, call = self._begin(args, kwargs)
                stopwatch = self._backend.stopwatch(call.device) if outer is not None else None
                entry, refusal = dispatcher.look_up(call, scope), None
            except Declined as declined:
                refusal = str(declined)
            if refusal is not None:
                return self._bypass(refusal, args, kwargs)
            try:
                return dispatcher.serve(entry, call, scope)
            finally:
                if not entry.is_closed:
                    self._fruitless = 0
                elif self._group is not None and self._calls_left and entry.stats.fastest:
                    self._hold_group(entry.stats.fastest)
        finally:
            current.scope = outer
            if outer is not None and stopwatch is not None:
                stopwatch.stop()
                outer.pieces.append(stopwatch)
                outer.is_unusual |= scope.is_unusual

    def _begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Dispatcher, Call]:
        check_context(kwargs)
        if self._dispatcher is None:
            device_type = self._backend.device_type
            code = [self.__wrapped__]
            self._weights = self._weights or Weights(self._modules, self._module, device_type, code)
            options = self._guarded, *self._shares, self._verify, self._shared
            self._dispatcher = Dispatcher(
                Target(self.__wrapped__, self._weights, self._policy, self._backend, *options)
            )
        self._dispatcher.check_hooks(recheck=self._calls % idle.SAMPLED_CALLS == 0)
        self._fruitless += 1
        if idle.rests(self._fruitless) and current.watch is None and not self.replays:
            raise Declined(idle.RESTING)
        try:
            return self._dispatcher, Call(args, kwargs, self._backend, self._guarded)
        except Declined as refusal:
            self.refusals.add(str(refusal))
            raise

    def _bypass(self, reason: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.bypassed[reason] += 1
        if current.watch is not None:
            current.watch.report()
        return self.__wrapped__(*args, **kwargs)

    def _hold_group(self, timing: Timing) -> None:
        """A group's calls are of one size, so all are compute-bound if one is."""
        if not self._has_graphs() and (reason := self._policy.hold_pieces(timing)):
            self._held_groups[self._group] = reason

    def _has_graphs(self) -> bool:
        return bool(self._dispatcher and self._dispatcher.target.entries.with_graphs())

    def _layouts(self) -> list[LayoutStats]:
        entries = self._dispatcher.target.entries.by_key.values() if self._dispatcher else ()
        return [entry.stats for entry in entries]

    def _warn_if_idle(self) -> None:
        if not self.replays:
            self._warn = False
            why = idle.explain(self._layouts(), self.bypassed, self._guarded)
            warnings.warn(
                f"graphcache has replayed none of {self._calls - 1} calls: {why} "
                "stats() and bypassed say more.",
                GraphCacheWarning,
                stacklevel=4,
            )

    def _scope(self, outer: Scope | None) -> Scope:
        scope = Scope()
        if outer is not None:
            scope = Scope(outer.calls_left, outer.calls_seen, outer.hold, nested=True)
        repeats, self._repeats = self._repeats, False
        if self._calls_left:
            self._calls_left -= 1
            scope.calls_left, scope.calls_seen = self._calls_left, self._calls_seen[self._group]
            scope.repeats = repeats
            self._calls_seen[self._group] += 1
        return scope


# A cache's own state changes with every call. What it wraps counts for the module that holds it.
REACHES[GraphCache] = lambda cache: [*cache._modules, cache._function]
