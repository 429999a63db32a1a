import dataclasses
import subprocess
import sys

import pytest

from harness.config.compose import compose
from harness.config.models import arms
from harness.schema import Config, Variant
from tests.conftest import ROOT


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("max_split=3", "max_split"),
        ("+max_split=3", "max_split"),
        ("model.sise=small", "Did you mean model.size?"),
        ("precision=bf16", "Did you mean model.precision?"),
        ("+variants.x.model.presision=bf16", "Did you mean variants.x.model.precision?"),
        (
            "variants.graph.model.precision=fp8",
            "variants.graph.model.precision=fp8: it must be 'fp16'",
        ),
        ("variants.graph.model.num_estimators=many", "many"),
        ("variants.graph.env.CUDA_VISIBLE_DEVICES=1", "which the harness sets"),
        ("model.inference=cached", "fitted_recipe, stateless, kv_cache"),
        ("model.name=absent", "kumo, sklearn, tabarena, tabicl, tabiclv2"),
        ("model.num_estimators=2,4", "--multirun"),
        ("+variants.mine.grap=full", "grap"),
        ("max_splits=many", "many"),
        ("max_splits=0", "greater than 0"),
        ("model.size=tiny", "small, medium, large"),
        ("suite=openml", "tabarena"),
        ("candidates=[fast]", "no variant 'fast'"),
        ("candidates=[graph,graph]", "twice"),
        ("datasets=[c]", "no dataset 'c'"),
        ("datasets=[]", "selects nothing"),
        ("gpus=[0]", "0 GPU(s)"),
        ("gates.tolerance=nan", "gates.tolerance"),
        ("model.weights=/nowhere", "classifier.pt"),
        ("variants.graph.ref=main", "repo with ref"),
        ("variants.graph.release=latest", "no version number"),
        ("words", "Bad config"),
        ("suite.tasks=[1]", "does not apply to suite=files"),
        ("subset=huge", "choose from lite, tiny"),
        ("subset=classification", "No table here is in subset=classification"),
        ("protocol=inner", "'outer', 'bagged' or 'requests'"),
        ("steps=3", "`harness history` alone"),
        ("model.estimator_batch_size=amd", "above 0, or nvidia"),
        ("variants.graph.requirements=[torch=2]", "is no requirement"),
        ("variants.graph.python=/nowhere/python", "no such program"),
    ],
)
def test_bad_config_is_refused_and_leaves_only_its_cause(lab, override, message):
    assert lab.run(override) == 2
    assert message in lab.output
    assert [path.name for path in lab.out.iterdir()] == ["report.md"]
    heading, _, cause = lab.report().partition("\n\n")
    assert (heading.startswith("## Refused"), message in cause.replace("\\", "")) == (True, True)


def test_paths_and_names_are_taken_as_typed():
    text = "données (v2), a=b/${HOME}[1].csv"
    config = compose(["suite=files", f"suite.table={text}", "suite.target=null", f"out='{text}'"])
    assert (config.suite.table, config.suite.target, config.out) == (text, "null", text)


def test_a_variant_can_be_defined_on_the_command_line():
    overrides = ["+variants.a.release=0.2.0", "+variants.a.graph=full", "+variants.b={tree:x}"]
    overrides += ["+variants.c.repo=${variants.b.tree}", "+variants.c.ref=main~2^"]
    variants = compose([*overrides, "candidates=[a,b]"]).variants
    assert variants["a"] == Variant(release="0.2.0", graph="full")
    assert variants["c"] == Variant(repo="x", ref="main~2^")
    assert variants["b"] == Variant(tree="x")


def test_the_shipped_experiments_compose():
    variants = arms(compose(["experiment=pr994"])).values()
    assert [(v.ref, v.graph) for v in variants] == [
        ("refs/pull/994/head", mode) for mode in ("none", "network", "full")
    ]
    assert [v.release for v in arms(compose(["experiment=releases"])).values()] == [
        "0.2.1",
        "0.4.0",
    ]


@pytest.mark.parametrize("suite", ["tabarena", "shapes"])
def test_a_dry_run_prints_the_plan_offline(lab, suite):
    lab.gpus(2)
    assert lab.harness("run", f"suite={suite}", "dry_run=true") == 0
    assert "51 datasets, 816 splits" in lab.stdout
    assert "GPU 0, GPU 1" in lab.stdout
    assert "the pretrained weights" in lab.stdout
    assert ("51 OpenML task(s)" in lab.stdout) is (suite == "tabarena")


def test_benchmark_fits_its_suite_to_the_machine(lab):
    lab.harness("benchmark", "dry_run=true")
    assert ("Suite: demo" in lab.stdout, "Weights: auto" in lab.stdout) == (True, True)
    lab.gpus(1)
    lab.harness("benchmark", "dry_run=true")
    assert ("Suite: tabarena" in lab.stdout, "Weights: pretrained" in lab.stdout) == (True, True)


def test_report_imports_no_torch(lab):
    assert lab.run("datasets=[a]") == 0
    code = "import sys, harness.cli as c; sys.exit(c.main(sys.argv[1:]) or 'torch' in sys.modules)"
    (lab.out / "report.md").unlink()
    subprocess.run([sys.executable, "-c", code, "report", lab.out], check=True)
    assert (lab.out / "speedup.png").read_bytes().startswith(b"\x89PNG")


def test_a_worker_needs_no_pydantic(lab):
    """It may run in an interpreter that has only what `python=` checks for."""
    (lab.folder / "pydantic.py").write_text("raise ImportError('not installed')")
    lab.monkeypatch.setenv("PYTHONPATH", str(lab.folder), prepend=":")
    assert lab.run("datasets=[a]") == 0


def test_every_key_is_documented():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    for name, value in dataclasses.asdict(Config()).items():
        keys = [f"{name}.{key}" for key in value] if value and isinstance(value, dict) else [name]
        assert [key for key in keys if f"`{key}" not in manual] == []


def test_no_key_is_ignored_in_silence(lab):
    assert lab.harness("run", "suite=tabarena", "suite.problem_type=regression") == 2
    assert "suite.problem_type does not apply to suite=tabarena" in lab.output
    assert lab.harness("run", "model=sklearn", "model.regressor=a.B", "model.precision=bf16") == 2
    assert "model.precision does not apply to model=sklearn" in lab.output
    assert lab.run("-m", "model.num_estimators=2,4", "model.num_estimators=8") == 2
    assert "swept and given again" in lab.output
    assert lab.run("slurm.partition=short", "dry_run=true") == 0
    assert "slurm.partition does nothing in this run. It needs launcher=slurm" in lab.output


def test_an_exported_thread_count_is_followed_and_no_variants_share_what_they_compile(
    lab, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(lab.folder))
    assert lab.run("datasets=[a]") == 0
    workers = lab.journal("start")
    assert [worker["env"]["OMP_NUM_THREADS"] for worker in workers] == ["3", "3"]
    assert len({str(lab.folder), *(worker["compiled"] for worker in workers)}) == 3


def test_a_dry_run_names_a_release_outside_the_tested_range(lab, monkeypatch):
    dry_run = ["run", "suite=demo", "dry_run=true"]
    assert lab.harness(*dry_run, "experiment=releases") == 0
    assert "outside the tested" not in lab.stdout
    monkeypatch.setattr("harness.assets.environments.Environment.installed", lambda *_: "0.4.1")
    assert lab.harness(*dry_run) == 0
    said = "structured-data-models 0.4.1 is outside the tested releases (>=0.2.0,<=0.4.0)."
    assert lab.stdout.count(said) == 1
