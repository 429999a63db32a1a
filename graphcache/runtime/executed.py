"""Which Python functions have run inside a call that a cache was looking at."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

in_order: list[CodeType] = []
"""Of all caches, since Python reports a function's start just once."""
_known: set[int] = set()
_monitoring: Any = getattr(sys, "monitoring", None)
_lock = threading.Lock()
_users = 0
_tool: int | None = None


class _Listeners(threading.local):
    def __init__(self) -> None:
        self.active: list[Callable[[], None]] = []


_listeners = _Listeners()


def has_run(code: CodeType) -> bool:
    return id(code) in _known


@contextlib.contextmanager
def noted(on_new_code: Callable[[], None]) -> Iterator[None]:
    """Calls that before a function first runs in this thread, when `in_order` already has it."""
    _listeners.active.append(on_new_code)
    try:
        with _monitored() if _claim_a_tool() else _traced():
            yield
    finally:
        _listeners.active.pop()


def _note(code: CodeType) -> None:
    if id(code) not in _known:
        _known.add(id(code))
        in_order.append(code)
        for listener in _listeners.active:
            listener()


def _on_start(code: CodeType, offset: int) -> Any:
    if not _listeners.active:  # Another thread.
        return None
    _note(code)
    return _monitoring.DISABLE


def _claim_a_tool() -> bool:
    global _tool
    with _lock:
        if _tool is None and _monitoring is not None:
            # The lower numbers are meant for debuggers, coverage and profilers.
            _tool = next((tool for tool in (4, 3) if _monitoring.get_tool(tool) is None), None)
            if _tool is not None:
                _monitoring.use_tool_id(_tool, "graphcache")
                _monitoring.register_callback(_tool, _monitoring.events.PY_START, _on_start)
    return _tool is not None


@contextlib.contextmanager
def _monitored() -> Iterator[None]:
    global _users
    with _lock:
        _users += 1
        _monitoring.set_events(_tool, _monitoring.events.PY_START)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _monitoring.set_events(_tool, 0)


@contextlib.contextmanager
def _traced() -> Iterator[None]:
    """For Python 3.11, where it slows the call. A debugger or coverage goes on working."""
    before = sys.gettrace()

    def on_call(frame: FrameType, event: Any, argument: Any) -> Any:
        _note(frame.f_code)
        if before is None:
            return None
        local = before(frame, event, argument)
        sys.settrace(on_call)  # coverage's tracer puts itself back whenever it is called.
        return local

    is_outermost = len(_listeners.active) == 1
    if is_outermost:
        sys.settrace(on_call)
    try:
        yield
    finally:
        if is_outermost:
            sys.settrace(before)
