"""`harness latency`."""

import numpy as np
import pandas as pd
import pytest

import harness
from harness.reporting import plots
from tests.harness import thin

FIGURES = plots.figures


class Counting:
    """Its answer holds its request's size if asked to, and how often it was fitted."""

    fits = 0

    def __init__(self, by_size=0.0):
        self.by_size = by_size

    def fit(self, features, target):
        Counting.fits += 1

    def predict(self, features):
        return features["p"].to_numpy() + self.by_size * len(features) + 100 * Counting.fits


def latency(lab, *overrides):
    suite = ["suite=files", f"suite.manifest={lab.manifest}", "datasets=[a]", "threads=1"]
    return lab.harness("latency", *suite, f"out={lab.out}", "latency.requests=12", *overrides)


def test_streams_are_fitted_once_timed_and_checked(lab, monkeypatch):
    monkeypatch.setattr(plots, "figures", FIGURES)
    words = ["model=sklearn", f"model.regressor={__name__}.Counting", "latency.rows=[1,4,40]"]
    words += ["+variants.sized.model.params.by_size=0.5"]
    assert latency(lab, *words) == 0
    found = lab.summary()["latency"]
    assert list(found["streams"]) == ["a, mixed", "a, 1 row", "a, 4 rows", "a, 40 rows"]
    run = harness.load(lab.out)
    own = run.splits.query("variant == 'sized' and dataset == 'a, 4 rows'")
    figures, seconds = found["streams"]["a, 4 rows"]["sized"], own["time_infer_s"].to_numpy()
    assert figures["p95_ms"] == pytest.approx(1000 * np.percentile(seconds, 95))
    assert figures["first_ms"] == pytest.approx(1000 * seconds[0])
    assert figures["rows_per_s"] == pytest.approx(48 / seconds.sum())
    assert (own["time_train_s"] > 0).tolist() == [True] + [False] * 11
    assert set(run.splits.query("dataset == 'a, mixed'")["n_test"]) == {1, 4, 40}
    answers = run.predictions("default", "a, 1 row")
    features = pd.read_csv(lab.folder / "0.csv")["p"][answers["row"]].to_numpy()
    assert np.ptp(answers["prediction"] - features) < 1e-3  # Its own row, from one fit.
    assert "![Time to answer a request](plots/latency.png)" in lab.report()
    assert (lab.out / "plots" / "latency.png").is_file() and "Elo" not in lab.report()
    assert latency(lab, *words, "latency.seed=1") == 2 and "latency.seed: 0 against 1" in lab.output


@pytest.mark.slow
def test_it_says_whose_predictions_depend_on_the_size_of_a_request(lab):
    words = ["model=sklearn", f"model.regressor={__name__}.Alone", "latency.rows=[1,4]"]
    assert latency(lab, *words, "+variants.sized.model.params.by_size=0.5") == 0
    assert "in default, a row's prediction does not depend" in lab.stdout
    assert "in sized, a row's prediction depends" in lab.stdout and "up to 1.5" in lab.stdout


class Alone(Counting):
    def fit(self, features, target):
        Counting.fits = 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["latency.rows=[]"], "leaves no stream"),
        (["latency.rows=[0]"], "greater than 0"),
        (["latency.rows=[900000]"], "Lower latency.rows"),
        (["model.engine=tests.harness.fake_engine.FakeEngine"], "follows protocol=requests"),
    ],
)
def test_bad_input_is_refused(lab, overrides, message):
    assert latency(lab, "model.weights=seeded", "candidates=[]", *overrides) == 2
    assert message in lab.output


@pytest.mark.slow
@pytest.mark.parametrize("model", ["kumo", "tabpfn", "tabicl"])
def test_the_real_models_serve_from_their_key_value_caches(lab, model):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(45, 3)), columns=[*"pqr"])
    table.assign(y=np.resize(["no", "yes", "maybe"], 45)).to_csv(lab.folder / "0.csv", index=False)
    words = ["model.weights=seeded", "model.num_estimators=2"]
    words = words if model == "kumo" else thin.overrides(model)
    sizes = ["latency.rows=[]", "latency.mixed_up_to=2", "latency.warm_up=true"]
    assert latency(lab, *words, *sizes, "candidates=[graph_fused]") == 0
    assert "12 of 12 requests identical" in lab.stdout and "Timed as kv_cache" in lab.stdout
    assert lab.summary()["latency"]["streams"]["a, mixed"]["eager"]["warm_up_s"] > 0
