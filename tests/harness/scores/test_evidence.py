"""Where "Passed" would have no grounds."""

from pathlib import Path

import numpy as np
import pytest

from harness.reporting import plots
from harness.scores.summary import summarise
from harness.store.folder import RunFolder
from harness.store.loading import load_run
from tests.harness.made_up_run import run_in_memory
from tests.harness.repositories import Repository

pytestmark = pytest.mark.usefixtures("quick_builds")
CODE = "sdm/__init__.py"


def compare(lab, base, head, *keys):
    repo = Repository(lab.folder / "repo")
    repo.commit({CODE: base}), repo.commit({CODE: head})
    return lab.on_refs("compare", repo.path, "main~", "main", "check_ways=false", *keys)


def test_a_package_that_the_engine_never_uses_is_not_passed(lab):
    lab.script(ignores_package=True)
    assert compare(lab, "A = 1", "A = 2") == 2
    assert lab.report().startswith("## Refused: the package under test never ran")
    assert "head's engine used nothing of structured-data-models" in lab.report()


def test_one_prediction_for_all_rows_shows_nothing_even_in_a_copy_without_them(lab):
    assert compare(lab, "SCALE = 0", "SCALE = 0\nA = 1") == 0
    first = lab.report()
    (lab.out / "predictions").rename(lab.folder / "elsewhere")
    assert lab.harness("report", lab.out) == 0
    for report in (first, lab.report()):
        assert report.startswith("## Done: one prediction for all rows")


@pytest.mark.parametrize(("shift", "status"), [(0, 0), (1, 1)])
def test_a_baseline_that_varies_excuses_differences_of_that_order_alone(lab, shift, status):
    noisy = "NOISE = 1e-3"
    assert compare(lab, noisy, f"{noisy}\nSHIFT = {shift}\nONLY_ON = 'b'", "subset=lite") == status
    (lab.out / "predictions").rename(lab.folder / "elsewhere")
    assert lab.harness("report", lab.out) == status


# A noisy host timed these: on the small ones, splits of equal work differ by a factor of 1.6.
# graph_fused's scatter less, but of their nine splits few were answered alike.
TOO_NOISY = {
    ("real-tables", "graph"): {"blood-transfusion-service-center", "credit-g"},
    ("real-tables", "graph_full"): {
        "Another-Dataset-on-used-Fiat-500",
        "anneal",
        "blood-transfusion-service-center",
        "concrete_compressive_strength",
        "qsar-biodeg",
    },
    ("real-tables", "graph_fused"): {
        "churn",
        "seismic-bumps",
        "students_dropout_and_academic_success",
        "wine_quality",
    },
    ("tabarena-shapes", "graph_fused"): {"students_dropout_and_academic_success", "wine_quality"},
}


def test_in_the_committed_runs_every_large_gain_is_clear_but_for_the_noisiest():
    for path in (Path(__file__).parents[3] / "results").glob("*/run.json"):
        for name, found in summarise(load_run(RunFolder(path.parent))).comparisons.items():
            large = {table for table, each in found.datasets.items() if each.speedup >= 1.25}
            clear = {table for table in large if found.datasets[table].verdict == "faster"}
            assert clear and large - clear == TOO_NOISY.get((path.parent.name, name), set())


def test_a_range_that_leaves_the_plot_ends_in_an_arrow():
    times = np.ones((1, 2, 2, 3))
    times[0, 0, 1] = 0.8, 1, 1.25
    run = run_in_memory(times)
    (axes,) = dict(plots.figures(run, summarise(run)))["speedup"].axes
    ends = {line.get_marker(): line.get_xdata()[0] for line in axes.lines}
    assert (ends["<"], ends[">"]) == axes.get_xlim()
