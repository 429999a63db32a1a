"""`models=[...]`, `suite.metric` and `report baseline=`."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import harness
from harness.config.compose import compose
from harness.errors import InputError
from harness.reporting import markdown, plots
from harness.schema import WeightsKind
from harness.scores.summary import summarise
from harness.store.experiment import WeightsRecord
from tests.harness.models.test_other_models import on_own_tables

FIGURES = plots.figures
RIDGE, DUMMY = "sklearn.linear_model.Ridge", "sklearn.dummy.DummyRegressor"


def test_each_kind_of_name_becomes_a_variant():
    knn = "autogluon.tabular.models.KNNModel"
    config = compose([f"models=[kumo,LightGBM,{RIDGE},{knn}]", "baseline=Ridge"])
    assert (config.baseline, config.candidates) == ("Ridge", ["kumo", "LightGBM", "KNNModel"])
    assert [config.variants[name].model for name in ("Ridge", *config.candidates)] == [
        {"name": "sklearn", "regressor": RIDGE},
        {"name": "kumo"},
        {"name": "tabarena", "method": "LightGBM"},
        {"name": "tabarena", "method": knn},
    ]
    for words in (["models=[kumo]"], ["models=[a,b]", "candidates=[b]"], ["models=[a,no.such]"]):
        with pytest.raises(InputError, match="models="):
            compose(words)


def test_models_get_a_leaderboard_on_the_metric_that_is_asked_for(lab, monkeypatch):
    monkeypatch.setattr(plots, "figures", FIGURES)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 2)), columns=["p", "q"])
    table.assign(y=table["p"] + table["q"] / 9).to_csv(lab.folder / "0.csv", index=False)
    words = [f"models=[{DUMMY},{RIDGE}]", "datasets=[a]", "suite.metric=mae"]
    assert on_own_tables(lab, *words) == 0
    report, errors = lab.report(), harness.load(lab.out).predictions("Ridge", "a")
    assert report.startswith("## Most accurate: Ridge; quickest that is not clearly worse: Ridge")
    assert "mean_absolute_error (95%)" in report and "](plots/ranking.png)" in report
    assert not any(word in report for word in ("identical", "differ", "default", "Warning"))
    expected = (errors["prediction"] - errors["truth"]).abs().mean()
    assert lab.summary()["ranking"]["models"]["Ridge"]["tables"]["a"]["error"] == pytest.approx(
        expected, rel=1e-4
    )
    assert on_own_tables(lab, *words[:2], "suite.metric=r2") == 2 and "metric of a" in lab.output
    assert on_own_tables(lab, *words[:2], "suite.metric=accuracy") == 2
    assert "not for a, a regression table" in lab.output


@pytest.mark.slow
def test_a_pool_is_used_only_if_it_has_the_metric(lab):
    words = ["model=sklearn", f"model.regressor={RIDGE}", "suite.metric=mae", "references=true"]
    assert on_own_tables(lab, *words) == 0
    assert lab.summary()["variants"]["default"]["elo"] is not None
    pool = pd.DataFrame({"dataset": [*"aaabbb"], "fold": [0, 1, 2] * 2, "metric_error": 1.0})
    for metric, is_used in (("rmse", False), ("mae", True)):
        pool.assign(method="other", metric=metric).to_csv(lab.folder / "pool.csv", index=False)
        found = harness.report(lab.out, f"pool={lab.folder}/pool.csv", out=lab.folder / metric)
        assert (found.summary["variants"]["default"]["elo"] is not None) == is_used


@pytest.fixture
def three_models(lab):
    """`graph` is quick and about as good as `eager`, and `graph_full` quicker still and worse."""
    lab.script(seconds={"graph": 0.5, "graph_full": 0.1})
    assert lab.run("candidates=[graph,graph_full]", "suite.repeats=3") == 0
    run, noise = lab.load(), np.random.default_rng(0)
    for name in run.experiment.candidates:
        model = dataclasses.replace(run.experiment.model, title=name, custom_engine=False)
        run.experiment.variants[name].model = model
    run.experiment.weights = WeightsRecord(WeightsKind.OWN)
    for row in (row for result in run.results.values() for row in result.rows):
        usual = {"eager": 1.0, "graph": 1.02, "graph_full": 2.0}[row.variant]
        row.metric_error = usual + 0.03 * noise.normal() * (row.variant != "eager")
    return run


def test_the_heading_names_the_quickest_that_is_not_clearly_worse(three_models):
    for result in three_models.results.values():
        result.workers["graph"] = dataclasses.replace(result.workers["graph"], device="CPU")
        result.workers["eager"].torch = "2.11"
    text = markdown.headline(three_models, summarise(three_models))
    assert text.startswith("## Most accurate: eager; quickest that is not clearly worse: graph\n")
    assert "Hardware differs" not in text and text.count("RMSE") == 6


def test_a_seeded_model_is_marked_and_changes_no_other_figure(three_models):
    before = summarise(three_models).ranking
    three_models.experiment.variants["graph_full"].weights = WeightsRecord(WeightsKind.SEEDED, 0)
    for result in three_models.results.values():
        for row in result.rows_of("graph_full"):
            row.metric_error = 0.0
    after = summarise(three_models)
    assert (after.ranking.most_accurate, after.ranking.quickest) == ("eager", "graph")
    assert after.ranking.models["graph"] == before.models["graph"]
    assert "graph_full (graph_full small, seeded weights)" in markdown.headline(three_models, after)
    assert plots.render(dict(FIGURES(three_models, after))["ranking"])["png"]


def test_a_report_takes_another_baseline_and_leaves_the_runs_own(lab):
    lab.script(seconds={"graph": 0.5, "half": 2})
    half = "+variants.half.model.precision=bf16"
    assert lab.run(half, "candidates=[graph,half]") == 0
    own = lab.report()
    found = harness.report(lab.out, "baseline=half").summary
    assert (found["baseline"], found["model"]["precision"]) == ("half", "bf16")
    assert found["comparisons"]["graph"]["geometric_mean"]["speedup"] == pytest.approx(4)
    assert not found["comparisons"]["eager"]["must_match"]
    assert lab.report() == own and "against half" in lab.report(lab.out / "against" / "half")
    assert lab.harness("report", lab.out, "baseline=../x") == 2 and "has eager" in lab.output
