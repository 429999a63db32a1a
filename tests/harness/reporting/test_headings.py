"""What a reviewer reads first: the heading, the gates, and verdicts true to their figures."""

import dataclasses
import shlex

import numpy as np
import pytest

from harness.reporting import markdown
from harness.reporting.heading import title
from harness.schema import Gates
from harness.scores import accuracy
from harness.scores.speed import Verdict
from harness.scores.summary import summarise
from harness.store.folder import RunFolder
from tests.harness.made_up_run import run_in_memory


def times(speedup, scatter=0.01, tables=4, splits=9, seed=0):
    found = np.random.default_rng(seed).lognormal(0, scatter, (1, tables, 2, splits))
    found[:, :, 1] /= speedup
    return found


@pytest.mark.parametrize(
    ("run", "heading"),
    [
        (run_in_memory(times(1.5)), "Passed: identical predictions; 1.50x as fast"),
        (run_in_memory(times(1)), "Passed: identical predictions; no clear change in speed"),
        (run_in_memory(times(0.63)), "Slower: identical predictions; 0.63x as fast"),
        (
            run_in_memory(times(0.63, 0, 1, 1)),
            "Perhaps slower: identical predictions; 0.63x as fast",
        ),
        (
            run_in_memory(times(0.63), gates=Gates(max_slowdown=0.1)),
            "FAILED: too slow; 0.63x as fast",
        ),
    ],
)
def test_the_heading_is_true_of_speed_too(run, heading):
    assert title(summarise(run)) == heading


@pytest.mark.parametrize("seed", range(25))
def test_no_verdict_contradicts_the_range_beside_it(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 5), random.integers(1, 10)
    timed = times(random.lognormal(0, 0.2), random.uniform(0, 0.2), *shape, seed)
    errors = 0.5 * times(random.lognormal(0, 0.2), random.uniform(0, 0.2), *shape, seed + 1)
    summary = summarise(run_in_memory(timed, errors))
    found = summary.comparisons["head"]
    assert len(title(summary)) < 90
    for each in (found.geometric_mean, *found.datasets.values()):
        known = each.least is not None
        assert (each.verdict is Verdict.FASTER) == (known and each.least > 1)
        assert (each.verdict is Verdict.SLOWER) == (known and each.most < 1)
    for each in (found.accuracy.mean, *found.accuracy.datasets.values()):
        known = each.least is not None
        assert (each.verdict is accuracy.Verdict.WORSE) == (known and each.least > 0)
        assert (each.verdict is accuracy.Verdict.BETTER) == (known and each.most < 0)


def test_a_table_with_one_split_leaves_the_others_intervals_alone():
    run = run_in_memory(times(1.5))
    whole = summarise(run).comparisons["head"]
    datasets = run.experiment.datasets
    lone = dataclasses.replace(datasets[0], splits=datasets[0].splits[:1])
    part = summarise(run.restricted_to([lone, *datasets[1:]])).comparisons["head"]
    assert (part.datasets["t1"].low, part.datasets["t1"].high) == pytest.approx(
        (whole.datasets["t1"].low, whole.datasets["t1"].high)
    )
    assert part.geometric_mean.high / part.geometric_mean.low < 1.05


def test_the_gates_stand_under_the_heading():
    run = run_in_memory(times(0.5, 0), gates=Gates(max_slowdown=0.1, max_fit_slowdown=2))
    _, table, *_ = markdown.headline(run, summarise(run)).split("\n\n")
    rows = [[cell.strip() for cell in row.split("|")[1:-1]] for row in table.splitlines()[2:]]
    assert rows == [
        ["predictions", "identical", "36 of 36 splits identical", "passed"],
        ["error", "none", "equal", "no limit"],
        ["inference time", "+10.0%", "+100.0% on the geometric mean", "FAILED"],
        ["fit time", "+200.0%", "+100.0%", "passed"],
        ["peak memory", "none", "n/a", "no limit"],
    ]


def test_the_report_ends_with_the_command_that_repeats_it(lab):
    assert lab.run("datasets=[a]") == 0
    *_, command, fence, _, _ = lab.report().splitlines()
    program, *words = shlex.split(command)
    assert (program, fence) == ("harness", "```")
    assert lab.harness(*words, f"out={lab.folder / 'again'}") == 0
    assert RunFolder(lab.folder / "again").experiment() == lab.load().experiment


@pytest.mark.parametrize(
    ("speedup", "replicates", "took_turns", "heading"),
    [
        (0.88, 1, True, "Perhaps slower: identical predictions; 0.88x as fast"),
        (1.15, 1, True, "Passed: identical predictions; perhaps 1.15x as fast"),
        (0.7, 1, True, "Slower: identical predictions; 0.70x as fast"),
        (0.88, 4, True, "Slower: identical predictions; 0.88x as fast"),
        (0.88, 4, False, "Perhaps slower: identical predictions; 0.88x as fast"),
    ],
)
def test_a_gap_that_a_cpu_could_make_by_itself_needs_replicates_in_turns(
    speedup, replicates, took_turns, heading
):
    run = run_in_memory(np.concatenate([times(speedup, 0.001, seed=n) for n in range(replicates)]))
    run.took_turns = took_turns
    for result in run.all_results:
        result.workers["head"].device = "CPU"
    assert title(summarise(run)) == heading
