"""Variants with settings of their own, other models, and Hydra's options."""

import subprocess
import sys

import pytest
import yaml

from harness.config.compose import compose
from harness.config.models import model_of
from tests.harness.conftest import FAKE

TOY = """
import dataclasses
from harness.schema import Model
from harness.spec import ModelSpec
@dataclasses.dataclass(kw_only=True)
class Settings(Model):
    depth: int = 8
SPEC = ModelSpec(title="Toy", engine="tests.harness.fake_engine.FakeEngine",
                 settings=Settings, variants={"eager": {}, "graph": {}})
"""


def started(lab):
    return {entry["variant"]: entry for entry in lab.journal("start")}


def test_settings_variables_and_threads_reach_one_variants_workers(lab):
    own = ["model.precision=bf16", "model.num_estimators=2", "env.MY_VARIABLE=a:1,b", "threads=3"]
    assert lab.run(*(f"+variants.x.{each}" for each in own), "candidates=[x]", "threads=1") == 0
    x, eager = (started(lab)[name] for name in ("x", "eager"))
    assert (x["model"]["precision"], x["model"]["num_estimators"]) == ("bf16", 2)
    assert (eager["model"]["precision"], eager["model"]["num_estimators"]) == (None, 8)
    assert x["env"] == {"OMP_NUM_THREADS": "3", "MY_VARIABLE": "a:1,b"}
    assert eager["env"] == {"OMP_NUM_THREADS": "1", "MY_VARIABLE": None}
    assert "num_estimators=2, precision=bf16, MY_VARIABLE=a\\:1,b, threads=3" in lab.stdout
    assert "run the same code" not in lab.stdout


@pytest.mark.parametrize(
    ("setting", "status", "said"),
    [
        (
            "model.precision=bf16",
            0,
            "## Done: other settings, other predictions",
        ),
        ("model.seed=1", 0, "5 of 6 splits identical; its model settings differ"),
        ("model.inference=kv_cache", 0, "graph and eager count other work as fitting"),
        ("model.precision=fp32", 1, "## FAILED"),
        ("env.MY_VARIABLE=1", 1, "## FAILED"),
    ],
)
def test_the_identity_gate_binds_equal_model_settings_alone(lab, setting, status, said):
    lab.script(faults={"a": "one bit"})
    assert lab.run(f"variants.graph.{setting}") == status
    assert said in lab.stdout


def test_a_variant_of_another_model_takes_that_models_defaults():
    config = compose(["model.size=large", "+variants.x.model.name=tabiclv2", "candidates=[x]"])
    model = model_of(config, config.variants["x"])
    assert (model.size, model.engine) == (None, compose(["model=tabiclv2"]).model.engine)


def test_a_model_outside_the_package(lab, monkeypatch):
    (lab.folder / "toy_model.py").write_text(TOY)
    (lab.folder / "mine" / "model").mkdir(parents=True)
    (lab.folder / "mine" / "model" / "toy.yaml").write_text("name: toy_model\n")
    monkeypatch.syspath_prepend(lab.folder)
    monkeypatch.setenv("PYTHONPATH", str(lab.folder))
    arguments = [each for each in lab.arguments("model=toy") if each not in FAKE[:2]]
    assert lab.harness(*arguments, "--config-dir", lab.folder / "mine") == 0
    assert "the model's own weights. Toy, asked for depth=8" in lab.stdout
    assert lab.harness(*arguments, "model.depth=2", "--config-dir", lab.folder / "mine") == 2
    assert "model.settings.depth: 8 against 2" in lab.output
    assert ("Kumo" in lab.output, started(lab)["eager"]["has_source"]) == (False, False)


@pytest.mark.slow
def test_an_engine_of_ones_own_needs_neither_sdm_nor_weights(lab):
    code = "import sys, harness.cli as c; sys.modules['sdm'] = None; sys.exit(c.main(sys.argv[1:]))"
    arguments = [each for each in lab.arguments() if each != "model.weights=seeded"]
    output = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)
    assert ("Engine tests.harness" in output, "Kumo" in output) == (True, False)


def test_a_sweep_over_the_model_is_one_run_and_any_other_is_several(lab):
    sweep = ["candidates=[]", "-m", "model.num_estimators=2,4", "datasets=[a],[b]"]
    assert lab.run(*sweep, "model.precision=fp16,bf16") == 0
    names = [f"eager-num_estimators-{n}-{p}" for n in (2, 4) for p in ("fp16", "bf16")]
    for number, dataset in enumerate("ab"):
        summary = lab.summary(lab.out / str(number))
        assert list(summary["variants"]) == names
        assert list(summary["comparisons"][names[1]]["speedups"]) == [dataset]
    assert (
        started(lab)[names[3]]["model"].items()
        >= {"num_estimators": 4, "precision": "bf16"}.items()
    )
    assert lab.run("-m", "model.num_estimators=range(1,99)") == 2
    assert "Sweep fewer" in lab.output


def test_the_config_the_help_and_the_version_are_printed(lab):
    assert lab.harness("run", "model=tabiclv2", "--cfg", "job", "max_splits=2") == 0
    printed = yaml.safe_load(lab.stdout)
    assert (printed["model"]["name"], printed["max_splits"]) == ("tabiclv2", 2)
    for option, expected in {
        "--help": (
            "model=kumo|sklearn|tabarena|tabicl|tabiclv2|tabpfn",
            "model.inference ",
            "examples:",
        ),
        "--version": ("harness 0.",),
    }.items():
        with pytest.raises(SystemExit, match="0"):
            lab.harness(option)
        text = lab.capsys.readouterr().out
        assert [each for each in expected if each not in text] == []


def test_a_slow_fit_fails_the_slowdown_gate(lab):
    lab.script(fit_seconds={"eager": 1, "graph": 9}, memory={"eager": 2**30, "graph": 2**31})
    assert lab.run() == 0
    summary = lab.summary()
    assert summary["comparisons"]["graph"]["train_speedups"] == pytest.approx(
        {"a": 1 / 9, "b": 1 / 9}
    )
    assert summary["comparisons"]["graph"]["total_speedups"]["a"] == pytest.approx(2.01 / 10.01)
    graph = summary["variants"]["graph"]
    assert graph["median_train_s_per_1k"] == pytest.approx((9000 / 20 + 9000 / 22) / 2)
    assert graph["peak_memory_bytes"] == 2**31
    assert "Fit plus predict: slower, 0.20x" in lab.stdout
    for gate, said in {
        "max_slowdown=0.5": "in fit plus predict on the geometric mean, the summed time, a, b",
        "max_fit_slowdown=7": "slower in the fit",
        "max_memory_increase=0.5": "more peak memory on a, b",
    }.items():
        assert lab.run(f"gates.{gate}") == 1
        assert said in lab.stdout
    assert lab.run("gates.max_fit_slowdown=9", "gates.max_memory_increase=1") == 0


def test_runs_on_different_clocks_are_never_joined(lab):
    other = lab.folder / "other"
    assert (lab.run(), lab.run("model.inference=stateless", f"out={other}")) == (0, 0)
    for command in (("diff",), ("merge", "--out", lab.folder / "merged")):
        assert lab.harness(*command, lab.out, other) == 2
        assert "fitted_recipe against stateless, which count other work as fitting" in lab.output
