"""Is it still as accurate?"""

import numpy as np
import pandas as pd
import pytest

from harness.reporting import heading, markdown, plots
from harness.schema import Gates
from harness.scores import identity
from harness.scores.summary import summarise
from tests.harness.made_up_run import run_in_memory


def summary_of(factor, noise=0.01, tables=4, **settings):
    random = np.random.default_rng(0)
    errors = random.uniform(0.2, 0.3, (1, tables, 1, 9)) * [[1], [factor]]
    errors[:, :, 1] *= random.lognormal(0, noise, (1, tables, 9))
    run = run_in_memory(np.ones_like(errors), errors, **settings)
    own = run.splits().query("variant == 'base'")
    run.pool = pd.concat(
        own.assign(method=name, metric_error=own.metric_error * random.lognormal(0, 0.1, len(own)))
        for name in ("Random forest", "Linear model")
    )
    return run, summarise(run)


def test_the_interval_allows_for_overlapping_folds():
    errors = np.array([[[[1.0, 1.0, 1.0], [1.0, 1.1, 1.2]]]])
    found = summarise(run_in_memory(np.ones_like(errors), errors)).comparisons["head"].accuracy
    reach = 4.3027 * 0.1 * (1 / 3 + 10 / 20) ** 0.5
    table = found.datasets["t0"]
    assert (table.low, table.change, table.high) == pytest.approx(
        (0.1 - reach, 0.1, 0.1 + reach), 1e-4
    )


@pytest.mark.parametrize(
    ("factor", "verdict", "wins"), [(1.1, "less accurate", 0), (0.9, "more accurate", 4)]
)
def test_one_verdict_with_wins_and_elo(factor, verdict, wins):
    run, summary = summary_of(factor)
    found = summary.comparisons["head"].accuracy
    assert (found.mean.verdict, found.wins, found.losses) == (verdict, wins, 4 - wins)
    assert found.elo.change == summary.variants["head"].elo - summary.variants["base"].elo
    assert {np.sign(found.elo.low), np.sign(found.elo.high)} == {np.sign(1 - factor)}
    text = markdown.headline(run, summary)
    assert (f"Accuracy: {verdict}, error " in text, "1 - ROC AUC" in text) == (True, True)


@pytest.mark.parametrize(
    ("factor", "noise", "title", "failures"),
    [
        (1.0, 0.001, "Passed: predictions differ, error within its limit", []),
        (1.1, 0.01, "FAILED: less accurate", ["over 1.0% more error on the mean, t0, t1, t2, t3"]),
        (1.05, 0.3, "FAILED: less accurate", ["cannot rule out over 1.0% more error on the mean"]),
    ],
)
def test_the_error_gate(factor, noise, title, failures):
    _, summary = summary_of(factor, noise, gates=Gates(max_error_increase=0.01))
    assert heading.title(summary) == f"{title}; no clear change in speed"
    assert summary.comparisons["head"].gate_failures == failures


def test_errors_of_zero():
    errors = np.array([[[[0.0] * 3, [0.0, 0.0, 0.3]], [[0.0] * 3] * 2]])
    found = summarise(run_in_memory(np.ones_like(errors), errors)).comparisons["head"].accuracy
    assert [each.change for each in found.datasets.values()] == [pytest.approx(1), 0]


def test_seeded_weights_get_no_verdict_no_gate_and_no_ranking(request):
    drawn = {}
    for weights in ("pretrained", "seeded"):
        run, summary = summary_of(1.1, tables=2, weights=weights)
        drawn[weights] = "elo" in dict(plots.figures(run, summary))
    assert drawn == {"pretrained": True, "seeded": False}
    text = markdown.headline(run, summary)
    assert ("Elo differs in" in text, "accurate" in text) == (True, False)
    lab = request.getfixturevalue("lab")
    assert (lab.run("gates.max_error_increase=0.01"), lab.journal()) == (2, [])
    assert "needs trained weights" in lab.output


def test_a_relative_tolerance_serves_probabilities_and_prices_alike():
    values, gates = np.array([0.01, 250_000.0]), Gates(relative_tolerance=1e-3)
    assert identity.difference(values, values * 1.0009, gates).tolerated
    assert not identity.difference(values, values + 1e-4, gates).tolerated
    gates.tolerance = 1e-4
    assert identity.difference(values, values + 1e-4, gates).tolerated
