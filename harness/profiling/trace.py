"""Sums a Chrome trace of torch.profiler by stage, by kernel and by operator."""

import gzip
import json
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.profiling.labels import MODULE, PHASE, STAGE
from harness.store.profiles import CallProfile, Cost, StageCost

Event = dict[str, Any]

_ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")
_CUDA_CALLS = ("cuda_runtime", "cuda_driver")
_LAUNCH = re.compile("Launch|Memcpy|Memset")
# A copy to the host returns only when the device has caught up.
_WAIT = re.compile("Synchronize|Memcpy")
_OTHER = "other"


@dataclass(frozen=True)
class _Place:
    phase: str = ""
    stage: str = _OTHER
    module: str = ""
    """The innermost that is not torch's own, since "Linear" alone leads nowhere."""
    operator: str = ""
    """The outermost, which is the one that the module's code names."""


@dataclass
class _Span:
    event: Event
    place: _Place
    own_us: float
    """Less the time of the events inside it."""


def summed(trace: Path) -> CallProfile:
    with gzip.open(trace, "rt", encoding="utf-8", errors="replace") as file:
        return sum_events(json.load(file, strict=False)["traceEvents"])


def sum_events(events: list[Event]) -> CallProfile:
    events = [
        event | {"name": event["name"].removeprefix("aten::")}
        for event in events
        if event.get("ph") == "X"
    ]
    stages: dict[tuple[str, str], StageCost] = {}
    kernels: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    operators: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    launched_from = {}

    def stage_of(place: _Place) -> StageCost:
        return stages.setdefault((place.phase, place.stage), StageCost(place.phase, place.stage))

    for span in _spans(events):
        name, place, stage = span.event["name"], span.place, stage_of(span.place)
        is_cuda = span.event["cat"] in _CUDA_CALLS
        if is_cuda:
            launched_from[span.event["args"]["correlation"]] = place
            stage.launches += bool(_LAUNCH.search(name))
            stage.synchronisations += "Synchronize" in name
        if is_cuda and _WAIT.search(name):
            stage.waiting_ms += span.own_us / 1000
        else:
            stage.host_ms += span.own_us / 1000
            what = "Python" if name.startswith((PHASE, STAGE, MODULE)) else name
            operators[what, place.operator, place.module or place.stage].append(span.own_us)
    for event in (event for event in events if event.get("cat") in _ON_DEVICE):
        if origin := launched_from.get(event["args"].get("correlation")):
            stage_of(origin).device_ms += event["dur"] / 1000
            key = _short(event["name"]), origin.operator, origin.module or origin.stage
            kernels[key].append(event["dur"])
    return CallProfile(list(stages.values()), _costs(kernels), _costs(operators))


def _spans(events: list[Event]) -> list[_Span]:
    """The host's events inside a phase, each with what encloses it."""
    threads = {event["tid"] for event in events if event["name"].startswith(PHASE)}
    on_host = [
        event
        for event in events
        if (event.get("cat") == "cpu_op" and event["tid"] in threads)
        or (
            event.get("cat") in _CUDA_CALLS
            and (_LAUNCH.search(event["name"]) or _WAIT.search(event["name"]))
        )
    ]
    spans: list[_Span] = []
    open_spans: list[_Span] = []
    for event in sorted(on_host, key=lambda each: (each["ts"], -each["dur"])):
        while open_spans and _end(open_spans[-1].event) <= event["ts"]:
            open_spans.pop()
        outer = _Place()
        if open_spans:
            outer = open_spans[-1].place
            open_spans[-1].own_us -= min(_end(event), _end(open_spans[-1].event)) - event["ts"]
        open_spans.append(_Span(event, _inside(outer, event), event["dur"]))
        spans.append(open_spans[-1])
    return [span for span in spans if span.place.phase]


def _inside(outer: _Place, event: Event) -> _Place:
    name = event["name"]
    if name.startswith(PHASE):
        return replace(outer, phase=name.removeprefix(PHASE))
    if name.startswith(STAGE):
        return replace(outer, stage=name.removeprefix(STAGE))
    if name.startswith(MODULE):
        generic = outer.module and name.startswith(f"{MODULE}torch.")
        return outer if generic else replace(outer, module=name.removeprefix(MODULE))
    if "GraphLaunch" in name and outer.stage == _OTHER:
        return replace(outer, stage="graph replay")
    return outer if outer.operator or event["cat"] != "cpu_op" else replace(outer, operator=name)


def _end(event: Event) -> float:
    return float(event["ts"] + event["dur"])


def _short(kernel: str) -> str:
    """Without its return type, namespaces, template arguments and parameters."""
    bare = kernel.removeprefix("void ").replace("(anonymous namespace)::", "")
    return re.split("[<(]", bare)[0].rpartition("::")[2].strip()[:60]


def _costs(durations: dict[tuple[str, str, str], list[float]]) -> list[Cost]:
    costs = [Cost(*key, len(us), round(sum(us) / 1000, 3)) for key, us in durations.items()]
    return sorted(costs, key=lambda cost: -cost.ms)
