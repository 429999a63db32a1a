"""`pool=FILE`, a variant's standing in it, and what `harness export` refuses."""

import itertools
import json
import math
import pickle
import re
import shutil

import pandas as pd
import pytest

from harness.reporting.leaderboard import pareto_front
from harness.store.folder import RunFolder
from tests.conftest import ROOT
from tests.harness.conftest import FAKE

ERRORS = {"RF (default)": 0.7, "Best": 0.25, "Next": 0.4, "Worst": 0.9}
"""The fake engine's is 0.5."""


def pool_file(lab, datasets=("a", "b"), folds=(0, 1), **changes):
    rows = [
        {"method": method, "dataset": name, "fold": fold, "metric_error": error, "time_infer_s": 1}
        for method, error in ERRORS.items()
        for name in datasets
        for fold in folds
    ]
    pd.DataFrame(rows).assign(**changes).to_csv(path := lab.folder / "pool.csv", index=False)
    return f"pool={path}"


def test_a_variant_stands_where_its_errors_put_it_on_the_splits_that_both_have(lab):
    assert lab.run("model.weights=own", pool_file(lab, ("a", "b", "elsewhere"))) == 0
    summary = lab.summary()
    standing = summary["variants"]["graph"]["standing"]
    assert (standing["rank"], standing["above"], standing["below"]) == (3, "Next", "RF (default)")
    assert (standing["win_rate"], standing["improvability"]) == pytest.approx((0.5, 0.5))
    assert (summary["pool"]["splits"], summary["pool"]["datasets"]) == (4, 2)
    assert "on 4 of the run's 6 splits" in lab.stdout
    (lab.folder / "pool.csv").unlink()
    assert lab.harness("report", lab.out) == 0
    assert lab.summary()["variants"]["graph"]["standing"] == standing


def test_seeded_weights_get_no_rank_and_no_number(lab):
    assert lab.run(pool_file(lab)) == 0
    figures = lab.summary()["variants"]["graph"]
    assert "standing" not in figures
    assert (f"{figures['elo']:.0f}" in lab.stdout, "equal" in lab.stdout) == (False, True)


@pytest.mark.parametrize(
    ("pool", "said"),
    [
        ({"datasets": ["other"]}, "no split in common"),
        ({"folds": [7]}, "no split in common"),
        ({"folds": [0, 0]}, "repeats an earlier one's"),
        ({"metric_error": -1}, "has no valid metric_error"),
    ],
)
def test_a_bad_pool_is_refused_before_any_timing_and_leaves_a_report(lab, pool, said):
    assert lab.run(pool_file(lab, **pool)) == 2
    assert (said in lab.output, lab.journal()) == (True, [])
    assert said in lab.report().replace("\\", "")
    assert lab.run(pool_file(lab)) == 0


def test_a_finished_run_is_scored_against_another_pool_and_left_as_it_is(lab):
    assert lab.run("model.weights=own") == 0
    before, elsewhere = lab.summary(), lab.folder / "elsewhere"
    assert lab.harness("report", lab.out, pool_file(lab), "--out", elsewhere) == 0
    assert lab.summary(elsewhere)["variants"]["eager"]["standing"]["rank"] == 3
    assert lab.summary() == before


def test_a_negative_error_costs_its_table_the_elo_and_nothing_else(lab):
    assert lab.run("model.weights=own", pool_file(lab)) == 0
    path = RunFolder(lab.out).file("datasets", "a")
    path.write_text(path.read_text().replace('"metric_error": 0.5', '"metric_error": -0.5'))
    assert lab.harness("report", lab.out) == 0
    summary = lab.summary()
    assert (summary["finished"]["datasets"], summary["pool"]["datasets"]) == (2, 1)
    assert "Elo leaves out a, where" in " ".join(summary["warnings"])
    assert summary["variants"]["graph"]["elo"] is None
    assert "No Elo: one is too few tables" in lab.stdout


def test_a_pool_serves_its_own_tables_and_metric_alone_and_marks_the_imputed(lab):
    assert (
        lab.run("model.weights=own", pool_file(lab, imputed=[False] * 8 + [True, False] * 4)) == 0
    )
    assert re.search(r"Next \(\d+, 50% imputed\)", lab.stdout)
    assert lab.run("model.weights=own", pool_file(lab, metric="mae")) == 0
    assert lab.summary()["variants"]["graph"]["elo"] is None
    assert "Elo leaves out a, b, where the pool's metric" in lab.stdout
    lab.tables(name := "airfoil_self_noise")
    assert lab.run(pool_file(lab, [name]), f"out={lab.folder / 'namesake'}") == 2
    assert "is TabArena's table of 1,503 rows" in lab.output


def test_a_stored_pool_with_an_impossible_figure_is_damaged(lab):
    assert lab.run("model.weights=own", pool_file(lab)) == 0
    sound = pd.read_csv(path := RunFolder(lab.out).given_pool_file)
    for column, value in itertools.product(("metric_error", "time_infer_s"), (-1, math.inf)):
        sound.assign(**{column: value}).to_csv(path, index=False)
        assert lab.harness("report", lab.out) == 0
        assert f"{path.name} is damaged" in " ".join(lab.summary()["warnings"])
    sound.replace({ERRORS["Best"]: -2e-16}).to_csv(path, index=False)  # Zero, but for rounding.
    assert lab.harness("report", lab.out) == 0
    assert lab.summary()["variants"]["graph"]["standing"]["rank"] == 3


def test_the_pareto_front_holds_those_that_none_beats_in_both():
    places = {"quick": (1, 900), "beaten": (2, 800), "tied": (3, 1100), "strong": (3, 1200)}
    assert pareto_front(places) == ["quick", "strong"]


def test_an_export_takes_seeded_weights_and_synthetic_data_only_if_asked(lab):
    twins = ["suite=shapes", "datasets=[diabetes]", "max_splits=4", "candidates=[graph]"]
    lab.gpus(1)
    assert lab.harness("run", *twins, *FAKE, f"out={lab.out}") == 0
    command = ["export", lab.out, "--out", raw := lab.folder / "raw"]
    for flag in ("--allow-seeded", "--allow-synthetic"):
        assert (lab.harness(*command), flag in lab.output, raw.exists()) == (2, True, False)
        command.append(flag)
    assert lab.harness(*command) == 0
    found = {path.relative_to(raw / "data").parts[1:3] for path in raw.rglob("results.pkl")}
    assert found == {("363629", split) for split in ("0_0", "0_1", "0_2", "1_0")}
    assert len(list((raw / "data").iterdir())) == 2
    about = pickle.loads(next(raw.rglob("results.pkl")).read_bytes())["method_metadata"]
    assert (about["num_gpus"], about["model_hyperparameters"]["num_estimators"]) == (1, 8)
    assert (lab.harness(*command), "already exists" in lab.output) == (2, True)


def test_an_export_says_what_a_folder_lacks(lab):
    export = "--out", lab.folder / "raw", "--allow-seeded"
    older = shutil.copytree(ROOT / "tests/harness/store/format-1", lab.folder / "older")
    assert json.loads((older / "run.json").read_text())["format_version"] == 1
    assert lab.harness("export", older, *export) == 2
    assert "did not record task ids or classes" in lab.output
    assert (lab.run(), lab.harness("export", lab.out, *export)) == (0, 2)
    assert "There is no task id for a, b" in lab.output
