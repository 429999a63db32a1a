"""Runs a call eagerly: to answer it, to time it, and to see whether it has side effects."""

import contextlib
from collections.abc import Iterator
from typing import Any

from graphcache.context import Scope, current
from graphcache.cost import TIMED_CALLS
from graphcache.errors import CHANGES_ARGUMENTS, UNSEEDED_DRAW
from graphcache.key import Call
from graphcache.runtime.entries import Entry
from graphcache.runtime.target import Target
from graphcache.tensors.torch_state import global_random_state
from graphcache.tracing import patches
from graphcache.tracing.intercept import intercepted


def run(target: Target, entry: Entry, call: Call) -> Any:
    """An enclosing guarded call must know whether this one writes anything."""
    watch = current.watch
    if watch is None or entry.is_pure:
        return target.call(call)
    if entry.has_side_effects:
        watch.report()
    queries = current.capture_queries
    with patches.watched(), intercepted(watch):
        result = target.call(call)
    entry.is_pure = not (watch.wrote or watch.reads_data)
    hazard = watch.breaks_captures or current.capture_queries > queries
    entry.is_vetted = entry.is_pure and not hazard
    return result


def run_timed(target: Target, entry: Entry, call: Call, scope: Scope) -> Any:
    is_early = len(entry.stats.eager_ms) < TIMED_CALLS
    reserved = target.backend.reserved_bytes(call.device) if is_early else None
    with _probed(target, entry, call, scope) if call.probe else contextlib.nullcontext():
        stopwatch, was_pure = target.backend.stopwatch(call.device), entry.is_pure
        result = run(target, entry, call)
        stopwatch.stop()
    # The one watch that proves it pure slows the host, and so hides a backlog. A first call
    # is slow anyway.
    was_watched = entry.is_pure != was_pure
    scope.is_unusual |= was_watched
    if not (was_watched and entry.stats.eager_ms):
        target.timings.add(entry, stopwatch, scope.pieces if entry.stats.guarded else ())
    if reserved is not None:
        grown = target.backend.reserved_bytes(call.device) - reserved
        entry.stats.eager_bytes = max(entry.stats.eager_bytes, grown)
    return result


def decline_side_effect(entry: Entry, reason: str) -> None:
    entry.refuse(reason)
    entry.is_pure, entry.has_side_effects = False, True
    if current.watch is not None:
        current.watch.report()


@contextlib.contextmanager
def _probed(target: Target, entry: Entry, call: Call, scope: Scope) -> Iterator[None]:
    random_state = global_random_state(call.device)
    queries, reads = current.capture_queries, current.host_reads
    with contextlib.ExitStack() as watches:
        if not (entry.stats.guarded or scope.nested):
            watches.enter_context(patches.watched())
        if target.probed_version != target.weights.version:  # Captures follow all later code.
            watches.enter_context(target.weights.following(call.code()))
        yield
    entry.probes += 1
    if global_random_state(call.device) != random_state:
        decline_side_effect(entry, UNSEEDED_DRAW)
    elif not call.is_unchanged():
        decline_side_effect(entry, CHANGES_ARGUMENTS)
    elif changed := target.side_effect():
        decline_side_effect(entry, changed)
    else:
        target.probed_version = target.weights.version
    if current.capture_queries > queries and current.host_reads > reads:
        # Told that it is being captured, it would skip the read and run other kernels, which for
        # BERT in fp16 first cost cuDNN a second. A recording follows the eager path.
        entry.stats.guarded = True
