"""Records one split with torch.profiler, in a worker.

Private names: `_RecordFunctionFast`, which unlike `record_function` is no operator that a graph
cache would see, and `Module._call_impl`, since a hook would keep a cache from replaying.
"""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch._C._profiler import _RecordFunctionFast
from torch.profiler import ProfilerActivity, profile

from harness.profiling.labels import MODULE, PHASE, STAGE, Labels


class Recorder(contextlib.ExitStack):
    """The labels stay until it is closed. To a graph cache, each change of them is new code."""

    def __init__(self, engine: Any) -> None:
        super().__init__()
        self._engine = engine
        whole = Labels(phases=[(engine, "run_split", "whole split")])
        _start_up()
        self.enter_context(_labelled(engine.labels() if hasattr(engine, "labels") else whole))

    def record(self, position: int, trace: Path) -> dict[str, Any]:
        """Returns the split's measurements."""
        with _profiler() as profiler:
            measured, _ = self._engine.run_split(position)
        profiler.export_chrome_trace(str(trace))
        return measured


def _profiler() -> profile:
    device = [ProfilerActivity.CUDA] if torch.cuda.is_available() else []
    return profile(activities=[ProfilerActivity.CPU, *device])


def _start_up() -> None:
    """Or the profiler's own start would pass for a cost of the first call."""
    with _profiler():
        torch.ones(1, device="cuda" if torch.cuda.is_available() else "cpu").sum().item()


@contextlib.contextmanager
def _labelled(labels: Labels) -> Iterator[None]:
    call = torch.nn.Module._call_impl

    def call_module(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        # The class that holds the code, which a subclass's name would hide.
        kind = next(each for each in type(module).__mro__ if "forward" in vars(each))
        named = _marked(call, f"{MODULE}{kind.__module__}.{kind.__qualname__}")
        return named(module, *args, **kwargs)

    with contextlib.ExitStack() as patches:
        patches.enter_context(_replaced(torch.nn.Module, "_call_impl", call_module))
        for prefix, places in ((PHASE, labels.phases), (STAGE, labels.stages)):
            for owner, name, label in places:
                marked = _marked(getattr(owner, name), prefix + label)
                patches.enter_context(_replaced(owner, name, marked))
        yield


def _marked(function: Callable[..., Any], label: str) -> Callable[..., Any]:
    def marked(*args: Any, **kwargs: Any) -> Any:
        with _RecordFunctionFast(label):
            return function(*args, **kwargs)

    return marked


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
