import gzip
import json

import pytest

from harness.profiling.trace import sum_events
from harness.reporting import plots
from harness.store.profiles import Cost, StageCost

FIGURES = plots.figures


def event(name, start, length, kind="cpu_op", correlation=None, thread=1):
    fields = {"ph": "X", "cat": kind, "name": name, "ts": 1000 * start, "dur": 1000 * length}
    return fields | {"tid": thread, "args": {"correlation": correlation}}


def test_a_kernel_is_billed_to_the_module_and_the_stage_that_launched_it():
    found = sum_events([
        event("aten::zeros", 0, 5),
        event("phase: predict", 10, 100),
        event("stage: network", 20, 40),
        event("module: sdm.Block", 20, 30),
        event("module: torch.nn.Linear", 21, 20),
        event("aten::linear", 22, 10),
        event("aten::addmm", 23, 8),
        event("cudaLaunchKernel", 24, 1, "cuda_runtime", 7),
        event("aten::add", 25, 50, thread=2),
        event("void at::native::gemm<4, at::Half>(int)", 65, 30, "kernel", 7),
        event("cudaGraphLaunch", 62, 2, "cuda_runtime", 8),
        event("first", 95, 3, "kernel", 8),
        event("second", 98, 1, "kernel", 8),
        event("cudaStreamSynchronize", 70, 29, "cuda_runtime", 9),
    ])  # fmt: skip
    assert found.stages == [
        StageCost("predict", "other", host_ms=29, waiting_ms=29, synchronisations=1),
        StageCost("predict", "network", host_ms=40, device_ms=30, launches=1),
        StageCost("predict", "graph replay", host_ms=2, device_ms=4, launches=1),
    ]
    assert found.kernels[0] == Cost("gemm", "linear", "sdm.Block", 1, 30)
    assert Cost("addmm", "linear", "sdm.Block", 1, 7) in found.on_host


@pytest.mark.slow
def test_the_real_model_is_profiled_by_stage(lab, device, monkeypatch):
    if device == "cuda":
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    suite = ["suite=files", f"suite.manifest={lab.manifest}", "datasets=[a]", f"out={lab.out}"]
    model = ["model.weights=seeded", "model.num_estimators=1", "threads=1"]
    assert lab.harness("profile", *suite, *model, "baseline=graph_full", "candidates=[]") == 0
    saved = json.loads((lab.out / "profile" / "profile.json").read_text())
    first, warm = saved["datasets"]["a"]["graph_full"].values()
    stages = {(each["phase"], each["stage"]): each for each in first["stages"]}
    for stage in ("feature transform", "recipe", "network", "output"):
        assert stages["predict", stage]["host_ms"] > 0
    assert ("fit", "recipe") in stages
    assert ("fit", "network") not in stages
    assert "sdm.nn.attention.TransformerBlock" in {each["module"] for each in first["on_host"]}
    if device == "cuda":
        assert stages["predict", "network"]["device_ms"] > 0
        launches = [
            sum(each["launches"] for each in call["stages"] if each["phase"] == "predict")
            for call in (first, warm)
        ]
        assert launches[0] > 2 * launches[1] > 0
    for trace in lab.out.glob("profile/traces/*"):
        assert json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]


@pytest.mark.slow
def test_a_profile_joins_the_report_of_its_own_experiment_alone(lab, monkeypatch):
    other = "model.num_estimators=2"
    lab.tables("a")
    assert lab.run() == 0
    timed = (lab.out / "splits.csv").read_text()
    assert (lab.harness("profile", *lab.arguments(other)[1:]), "num_estimators" in lab.output) == (
        2,
        True,
    )
    monkeypatch.setattr(plots, "figures", FIGURES)
    assert lab.harness("profile", *lab.arguments()[1:]) == 0
    assert lab.stdout.split("\n\n")[3].startswith("graph against eager, warm: the largest")
    assert "(plots/profile.png)" in lab.report()
    assert (lab.out / "plots" / "profile.png").exists()
    assert len(list(lab.out.glob("profile/traces/*.json.gz"))) == 4
    assert (lab.out / "splits.csv").read_text() == timed
