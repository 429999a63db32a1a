"""A fault that is planted in a model never passes for nothing, unless it is too small to see."""

import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.assets.git import git
from harness.reporting import heading, wording
from harness.scores.summary import summarise
from tests.harness.made_up_run import run_in_memory
from tests.harness.repositories import Repository

pytestmark = pytest.mark.usefixtures("quick_builds")
CODE = "sdm/__init__.py"
ALL_IS_WELL = ("## Passed", "## Skipped", "## No clear change")
FAULTS = {
    "predictions": "SHIFT = {}",
    "time": "SLOWDOWN = 1 + {}",
    "memory": "MEMORY = 1 + {}",
    "crash": "CRASH = {}",
}


def could_go_unseen(report):
    """The largest loss of time that the report says it might have missed."""
    if "too little data" in report:
        return np.inf
    said = re.findall(r"(?:larger than|up to|under) ([\d.]+)%", report)
    return max(map(float, said), default=0) / 100


def assert_noticed(report, fault, size):
    if report.startswith(ALL_IS_WELL):
        assert fault == "time", report
        assert size <= could_go_unseen(report), report


@settings(max_examples=150)
@given(st.integers(1, 6), st.sampled_from([1, 3, 9]), st.floats(0.02, 9), st.booleans(), st.data())
def test_a_loss_of_time_heads_the_report_or_is_said_to_be_too_small(
    tables, splits, size, one, data
):
    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    times = random.lognormal(0, data.draw(st.sampled_from([0.002, 0.05])), (1, tables, 2, splits))
    times[:, : 1 if one else tables, 1] *= 1 + size
    summary = summarise(run_in_memory(times))
    assert_noticed(f"## {heading.title(summary)} {wording.verdicts(summary)}", "time", size)


CASES = [*itertools.product([1, 3], [True, False], FAULTS)]
QUICK = [(1, True, "time"), (1, True, "predictions"), (3, True, "memory")]


@pytest.mark.parametrize(
    ("splits", "one_table", "fault"),
    [pytest.param(*each, marks=[pytest.mark.slow] * (each not in QUICK)) for each in CASES],
)
def test_a_fault_shows_in_every_command(lab, splits, one_table, fault):
    size = np.random.default_rng(CASES.index((splits, one_table, fault))).uniform(0.3, 9)
    lab.monkeypatch.setattr("harness.reporting.plots.render", lambda _: {"png": b"", "svg": b""})
    lab.script(memory={"base": 1000, "head": 1000}, noise=0.002)
    home = lab.folder
    repo = Repository(home / "repo")
    git(repo.path, "tag", "good")
    repo.commit({CODE: FAULTS[fault].format(size) + "\nONLY_ON = 'b'" * one_table})

    def report_of(command, out, *words):
        keys = f"max_splits={splits}", "pass_same_code=true", "check_ways=false"
        lab.on_refs(
            command, repo.path, *words, *keys[: 1 + 2 * (command != "history")], f"out={out}"
        )
        return lab.report(out)

    report_of("compare", home / "a", "good", "main", "datasets=[a]")
    assert_noticed(report_of("compare", home / "b", "good", "main", "datasets=[b]"), fault, size)
    lab.harness("merge", home / "a", home / "b", "--out", home / "merged")
    assert_noticed(lab.report(home / "merged"), fault, size)
    assert_noticed(report_of("compare", home / "b", "good", "main"), fault, size)  # A resume.
    repo.commit({CODE: "MENDED = True"})
    assert_noticed(report_of("history", home / "history", "good..main"), fault, size)
