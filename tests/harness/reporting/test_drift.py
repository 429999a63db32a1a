"""How far predictions moved, and the report's first screen."""

import dataclasses
import re

import numpy as np
import pytest

from harness.reporting import markdown, plots
from harness.schema import Gates
from harness.scores.summary import summarise

FIGURES = plots.figures


@pytest.fixture
def moved(lab):
    """On `a`, one label of each split flips. `b`'s targets, in thousands, move by a thousandth."""
    assert lab.run() == 0
    run = lab.load()
    stored = {name: run.predictions(name) for name in run.results}
    run.experiment.datasets[0] = dataclasses.replace(run.finished[0], problem_type="binary")
    for key, values in stored["a"].items():
        first = np.full(len(values), 0.49)
        first[:3] += [0.04, 0.001, 0.001] if key.startswith("graph") else 0
        stored["a"][key] = np.stack([first, 1 - first], axis=1)
    for key, values in stored["b"].items():
        stored["b"][key] = values.astype(float) * (1001 if key.startswith("graph") else 1000)
    run.predictions = stored.get
    return run


def test_each_table_has_its_own_scale_and_its_flips(moved):
    summary = summarise(moved)
    a, b = summary.comparisons["graph"].drift.values()
    assert (a.rows, a.moved, a.flipped, a.scale) == (30, 9, 3, "probability")
    assert (a.largest, a.typical) == pytest.approx((0.04, 0.001))
    assert (b.flipped, b.largest) == (None, pytest.approx(4 / moved.truth("b")["target"].std()))
    assert plots.render(dict(FIGURES(moved, summary))["drift"])["png"]


def test_the_tolerance_that_is_printed_passes_and_a_smaller_one_does_not(moved):
    text = markdown.headline(moved, summarise(moved))
    least = {key: float(value) for key, value in re.findall(r"gates\.(\w+)=([\d.e-]+)", text)}
    assert least == {"tolerance": 0.041, "relative_tolerance": 0.00099}
    statuses = []
    for smaller in (None, *least):
        moved.experiment.gates = Gates(
            **{k: x * (0.9 if k == smaller else 1) for k, x in least.items()}
        )
        statuses.append(summarise(moved).status)
    assert statuses == [0, 1, 1]


def test_the_first_screen_is_the_heading_the_gates_one_table_and_the_plot(lab):
    assert lab.run("references=false") == 0
    run = lab.load()
    first = markdown.report(run, summarise(run), ["speedup"]).partition("<details>")[0]
    assert [block[:6] for block in first.split("\n\n")][:5] == [
        "## Pas",
        "| gate",
        "| vari",
        "Suite ",
        "![Spee",
    ]
    assert "Elo" not in lab.report()


def test_parts_that_make_up_a_suite_repeat_as_one_command(lab):
    lab.tables("a", "b", "c")
    assert [lab.run(f"datasets=[{name}]") for name in "ab"] == [0, 0]
    assert [command[-1] for command in lab.summary()["commands"]] == [
        "datasets=[a]",
        "datasets=[b]",
    ]
    assert lab.run("datasets=[c]") == 0
    assert lab.summary()["commands"] == [lab.arguments()[:-1]]
