"""TabArena's subsets, and the suite that varies one size at a time."""

import shutil

import pytest

from harness import disk
from harness.reporting import plots, scaling
from harness.scores.summary import summarise
from harness.suites import subsets
from harness.suites.catalog import catalog
from tests.conftest import ROOT
from tests.harness.conftest import FAKE

SIZES = {
    "lite": (51, 51),
    "tiny": (18, 519),
    "small": (36, 681),
    "medium": (15, 135),
    "classification": (38, 594),
    "binary": (30, 438),
    "multiclass": (8, 156),
    "regression": (13, 222),
    "tabpfn": (33, 654),
    "tabicl": (36, 576),
}
"""Tables and splits."""


@pytest.mark.parametrize("name", SIZES)
def test_a_subset_has_tabarenas_tables_and_splits(lab, name):
    assert lab.harness("run", "dry_run=true", f"subset={name}") == 0
    assert "{} datasets, {} splits".format(*SIZES[name]) in lab.stdout


def test_the_rules_choose_the_tables_that_tabarenas_own_do():
    from tabarena.benchmark.task.metadata import default_task_metadata_collection
    from tabarena.contexts import TabArenaContext

    grid = default_task_metadata_collection().task_grid()
    for name in SIZES:
        theirs = set(grid[TabArenaContext.SUBSET_PREDICATES[name](grid)]["dataset"])
        ours = {e.name for e in catalog() if subsets.admit([name], subsets.shape_of_entry(e))}
        assert ours == theirs


def test_a_list_takes_the_tables_that_are_in_all_of_it(lab):
    assert lab.run("subset=[lite,regression]") == 0
    assert lab.summary()["finished"] == {"datasets": 2, "splits": 2}
    for subset, said in {"[tiny,medium]": "No table here", "huge": "choose from lite"}.items():
        assert lab.run(f"subset={subset}", f"out={lab.folder / 'other'}") == 2
        assert said in lab.output


def test_a_finished_run_is_reported_on_a_subset_and_only_read(lab):
    run = shutil.copytree(ROOT / "results" / "tabarena-shapes", lab.folder / "whole")
    before = disk.code_sha256(run)
    assert lab.harness("report", run, "subset=tiny", "--out", lab.out) == 0
    assert tuple(lab.summary()["finished"].values()) == SIZES["tiny"]
    (whole,), (part,) = (lab.summary(each)["comparisons"].values() for each in (run, lab.out))
    assert part["speedups"] == pytest.approx({n: whole["speedups"][n] for n in part["speedups"]})
    assert lab.harness("report", run, "subset=classification", "--out", lab.out) == 0
    (part,) = lab.summary()["comparisons"].values()
    assert [size["datasets"] for size in part["sizes"].values()] == [13, 15, 10]
    assert disk.code_sha256(run) == before


def test_a_difference_outside_the_subset_is_still_told(lab):
    lab.script(faults={"a": "one bit"})
    assert lab.run() == 1
    lab.harness("report", lab.out, "subset=lite", "--out", lab.folder / "lite")
    assert "differ on 1 split outside this subset: a." in lab.stdout


def test_running_out_of_memory_is_a_point_on_the_scaling_plot(lab):
    lab.script(max_rows={"graph": 300}, seconds={"graph": 0.5})
    sizes = "suite.rows=[40,80,400]", "suite.features=[2,3]", "suite.test_rows=[20,30]"
    command = "run", "suite=scaling", *sizes, *FAKE, "candidates=[graph]", f"out={lab.out}"
    assert lab.harness(*command, "suite.repeats=1") == 0
    summary = lab.summary()
    assert lab.report().startswith("## More memory: identical predictions; 2.00x as fast; out of")
    assert summary["out_of_memory"] == {"400 rows, 2 features, 20 test rows": ["graph"]}
    assert (summary["failures"], summary["finished"]["datasets"]) == ([], 4)

    figure = scaling.figure(run := lab.load(), summarise(run))
    eager, graph, ran_out = figure.axes[0].lines
    assert [list(line.get_xdata()) for line in (eager, graph, ran_out)] == [
        [40, 80, 400],
        [40, 80],
        [400],
    ]
    assert list(figure.axes[-1].lines[-1].get_ydata()) == pytest.approx([2, 2])
    assert plots.render(figure)["png"].startswith(b"\x89PNG")
    lab.forget()
    assert (lab.harness(*command, "suite.repeats=1"), lab.journal()) == (0, [])
