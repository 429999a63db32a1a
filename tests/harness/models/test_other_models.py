"""TabArena's methods, scikit-learn's estimators, and a model that is added by hand."""

import pickle
import re
import sys

import numpy as np
import pandas as pd
import pytest

from tests.conftest import ROOT

# Imported by a worker before all else, so that any start of Ray ends the run.
NO_RAY = """
import importlib.abc, importlib.util, os, sys
class Guard(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name == "ray":
            sys.meta_path.remove(self)
            spec = importlib.util.find_spec(name)
            sys.meta_path.insert(0, self)
            run = spec.loader.exec_module
            def guarded(module):
                run(module)
                module.init = lambda *args, **kwargs: os._exit(7)
                open(os.environ["RAY_GUARDED"], "w").close()
            spec.loader.exec_module = guarded
            return spec
sys.meta_path.insert(0, Guard())
"""


def on_own_tables(lab, *overrides):
    suite = ["suite=files", f"suite.manifest={lab.manifest}", "suite.repeats=1", "threads=1"]
    return lab.harness("run", *suite, "references=false", f"out={lab.out}", *overrides)


def on_real_tables(lab, real_data, *overrides):
    suite = ["suite=files", f"suite.manifest={real_data / 'tables' / 'manifest.csv'}"]
    pool = f"pool={real_data / 'published' / 'lite_results_per_split.csv'}"
    return lab.harness("run", *suite, pool, "subset=lite", f"out={lab.out}", *overrides)


def test_knn_gives_the_published_errors(lab, real_data):
    knn = (
        "model=tabarena",
        "model.method=KNeighbors",
        "datasets=[diabetes,credit-g,blood-transfusion-service-center]",
    )
    assert on_real_tables(lab, real_data, *knn) == 0
    figures = lab.summary()["variants"]["default"]
    assert figures["errors"] == pytest.approx(
        {"diabetes": 0.1824632, "credit-g": 0.2320513, "blood-transfusion-service-center": 0.325},
        abs=5e-8,
    )
    assert figures["peak_memory_bytes"] > 2**26
    assert "This run's protocol is outer and the pool's is bagged" in lab.stdout
    assert re.search(r"diabetes .* 0\.18246", lab.stdout)
    assert not re.search(r"(?i)replay|graph|estimators|sdm", lab.stdout)


def test_a_bag_gives_the_published_errors(lab, real_data):
    tables = "datasets=[blood-transfusion-service-center,concrete_compressive_strength]"
    linear = "model=tabarena", "model.method=LinearModel", "protocol=bagged"
    assert on_real_tables(lab, real_data, *linear, tables) == 0
    assert "the pool's is" not in lab.stdout
    errors = lab.summary()["variants"]["default"]["errors"]
    assert sorted(errors.values()) == pytest.approx([0.2689474, 8.07907], rel=1e-5)


PIPELINE = """
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

def factory():
    by_name = make_column_transformer((OneHotEncoder(categories=[["a", "b"]]), ["town"]))
    return make_pipeline(by_name, Ridge())

ready = factory()

def broken():
    raise RuntimeError("no licence")
"""


@pytest.mark.parametrize(
    ("name", "protocol"),
    [("factory", "outer"), pytest.param("ready", "bagged", marks=pytest.mark.slow)],
)
def test_a_pipeline_gets_the_users_own_frame(lab, monkeypatch, name, protocol):
    (lab.folder / "mine.py").write_text(PIPELINE)
    monkeypatch.syspath_prepend(lab.folder)
    monkeypatch.setenv("PYTHONPATH", str(lab.folder))
    pd.DataFrame({"town": [*"ab"] * 15, "y": np.resize([0, 10], 30) + np.arange(30) / 1e4}).to_csv(
        lab.folder / "0.csv"
    )
    model = "model=sklearn", "datasets=[a]", "max_splits=1", "model.params.ridge__alpha=1e-9"
    assert on_own_tables(lab, *model, f"model.regressor=mine.{name}", f"protocol={protocol}") == 0
    assert lab.summary()["variants"]["default"]["errors"]["a"] < 0.01
    assert on_own_tables(lab, *model, "model.regressor=mine.broken", "dry_run=true") == 2
    assert "cannot be built (RuntimeError: no licence)" in lab.output


def test_a_bagged_run_starts_no_ray_and_exports_what_tabarena_loads(lab, monkeypatch):
    from tabarena.benchmark.task.metadata import default_task_metadata_collection
    from tabarena.end_to_end import EndToEnd

    (lab.folder / "sitecustomize.py").write_text(NO_RAY)
    monkeypatch.setenv("PYTHONPATH", str(lab.folder))
    monkeypatch.setenv("RAY_GUARDED", str(lab.folder / "guarded"))
    twin = "suite=shapes", "datasets=[blood-transfusion-service-center]", "max_splits=1"
    linear = "model=tabarena", "model.method=LinearModel", "protocol=bagged"
    assert lab.harness("run", *twin, *linear, "references=false", f"out={lab.out}") == 0
    assert (lab.folder / "guarded").exists()
    ours = pd.read_csv(lab.out / "splits.csv").set_index("dataset").sort_index()
    raw = lab.folder / "raw"
    assert lab.harness("export", lab.out, "--out", raw, "--allow-synthetic") == 0
    tasks = default_task_metadata_collection()
    loaded = EndToEnd.from_path_raw(raw, task_metadata=tasks, backend="native", cache=False)
    theirs = loaded.get_results().drop_duplicates("dataset").set_index("dataset").sort_index()
    for column in ("metric_error", "time_train_s", "time_infer_s"):
        assert list(theirs[column]) == pytest.approx(list(ours[column]))
    (file,) = raw.glob("data/*/363621/0_0/results.pkl")
    artifacts = pickle.loads(file.read_bytes())["simulation_artifacts"]
    assert (artifacts["num_classes"], len(artifacts["bag_info"]["val_idx_per_child"])) == (2, 8)


@pytest.mark.slow
def test_an_estimator_takes_parameters_and_skips_tables_of_the_other_kind(lab):
    from sklearn.linear_model import Ridge

    labelled = pd.read_csv(lab.folder / "1.csv").assign(y=lambda table: table.y > 0)
    labelled.to_csv(lab.folder / "1.csv", index=False)
    ridge = "model=sklearn", "model.regressor=sklearn.linear_model.Ridge", "max_splits=1"
    assert on_own_tables(lab, *ridge, "--multirun", "model.params.alpha=1,500") == 0
    assert "Skipped, as the model is not set up for their kind: b." in lab.stdout
    run = lab.load()
    table, ((train, test), *_) = run.finished[0].load(lab.cache)
    x, y = table.drop(columns="target").to_numpy(), table.target.to_numpy()
    for alpha, figures in zip((1, 500), lab.summary()["variants"].values(), strict=True):
        misses = Ridge(alpha).fit(x[train], y[train]).predict(x[test]) - y[test]
        assert figures["errors"] == pytest.approx({"a": np.sqrt(np.mean(misses**2))}, rel=1e-5)


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["model=tabarena"], "needs model.method=NAME"),
        (["model=sklearn"], "needs model.classifier="),
        (["model=tabarena", "model.method=X", "model.size=large"], "it has one only"),
        (["model=tabarena", "model.method=X", "+variants.g.graph=network"], "only with graph=full"),
        (["model=tabarena", "model.method=absent_library.Model"], "pip install absent_library"),
    ],
)
def test_a_model_that_cannot_run_is_refused_with_the_mend(lab, overrides, said):
    assert on_own_tables(lab, *overrides) == 2
    assert said in lab.output


@pytest.fixture
def toy(lab, monkeypatch):
    """The manual's example, as it stands there."""
    page = (ROOT / "docs" / "models.md").read_text()
    for name, code in re.findall(r"(?s)```python\n# (toy/\S+)\n(.*?)```", page):
        (lab.folder / name).parent.mkdir(exist_ok=True)
        (lab.folder / name).write_text(code)
    monkeypatch.syspath_prepend(lab.folder)
    monkeypatch.setenv("PYTHONPATH", str(lab.folder))
    (command,) = re.findall(r"harness run (model\.name=toy.*)", page)
    yield [word for word in command.split() if word.startswith("model")]
    sys.modules.pop("toy", None)


def test_the_manuals_model_runs_and_a_resume_never_mixes_two_versions_of_it(lab, toy):
    assert on_own_tables(lab, *toy, "datasets=[a]") == 0
    assert lab.stdout.startswith("## Done: one variant")
    table, splits = lab.load().finished[0].load(lab.cache)
    y = table.target.to_numpy()
    errors = [np.sqrt(np.mean((y[test] - y[train].mean()) ** 2)) for train, test in splits]
    assert lab.summary()["variants"]["default"]["errors"] == pytest.approx({"a": np.mean(errors)})
    assert on_own_tables(lab, *toy, "protocol=bagged", f"out={lab.folder / 'bagged'}") == 2
    assert "does not say that it follows protocol=bagged" in lab.output

    engine = lab.folder / "toy" / "engine.py"
    engine.write_text(engine.read_text() + "CHANGED = True\n")
    assert on_own_tables(lab, *toy) == 2
    assert "outside_sha256" in lab.output
