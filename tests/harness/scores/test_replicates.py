"""Is it real? Replicates, and what may be said of a speedup."""

import dataclasses
import shutil

import numpy as np
import pandas as pd
import pytest

from harness.reporting import wording
from harness.schema import Gates
from harness.scores import timing
from harness.scores.summary import summarise
from tests.harness.made_up_run import run_in_memory

# As measured on an H100: the gap between two equal processes, and between two equal splits.
PROCESS_NOISE, SPLIT_NOISE = 0.024 / 2**0.5, 0.024 / 2**0.5


def simulated(random, replicates, slowdown=1.0, tables=3, splits=6):
    processes = random.lognormal(0, PROCESS_NOISE, (16, 1, 2, 1))
    times = processes * random.lognormal(0, SPLIT_NOISE, (16, tables, 2, splits))
    times[:, :, 1] *= slowdown
    count = 16 if replicates == "auto" else replicates
    whole = run_in_memory(times[:count], replicates=replicates, replicates_budget_s=1e6)
    run = dataclasses.replace(whole, further=[])
    while len(run.replicates) < (due := timing.replicates_due(run)):
        run.further = whole.further[: due - 1]
    return run


def verdicts(run):
    found = [timing.timing(run, "head", c) for c in (timing.infer_s, timing.total_s)]
    return [s.verdict for t in found for s in (t.geometric_mean, t.summed, *t.datasets.values())]


def share_with_a_verdict(runs):
    return np.mean([set(verdicts(run)) != {"no clear change"} for run in runs])


@pytest.mark.parametrize("replicates", [1, 3, pytest.param("auto", marks=pytest.mark.slow)])
def test_equal_code_gets_any_false_verdict_in_at_most_one_run_of_twenty(replicates):
    random = np.random.default_rng(0)
    runs = (simulated(random, replicates) for _ in range(200))
    assert share_with_a_verdict(runs) <= 0.05


def short_noisy_and_long_steady_tables(random, gain_on_long=1.0):
    seconds, noise = np.repeat([[0.1, 5], [0.15, 0.005]], [12, 6], axis=1)[:, :, None, None]
    times = seconds * random.lognormal(0, noise, (1, 18, 2, 9))
    times *= random.lognormal(0, PROCESS_NOISE, (2, 1))
    times[:, 12:, 1] /= gain_on_long
    return run_in_memory(times[:, random.permutation(18)])


def test_the_noise_of_short_tables_hides_no_gain_on_long_ones_and_invents_none():
    random = np.random.default_rng(0)
    tables = timing.timing(short_noisy_and_long_steady_tables(random, 1.15), "head", timing.infer_s)
    assert [each.verdict for each in tables.datasets.values()].count("faster") == 6
    runs = (short_noisy_and_long_steady_tables(random) for _ in range(200))
    assert share_with_a_verdict(runs) <= 0.05


def with_peak_memory(run, mebibytes):
    for result, peaks in zip(run.results.values(), mebibytes, strict=True):
        for row, peak in zip(result.rows_of("base"), peaks, strict=True):
            row.peak_memory_bytes = int(peak * 2**20)
    return run


def test_plans_that_only_the_baseline_builds_for_a_fold_of_fewer_columns_are_no_noise():
    times = np.random.default_rng(0).lognormal(0, 0.03, (1, 1, 2, 9)) * [[0.2], [0.1]]
    times[0, 0, 0, :2] += 0.5
    runs = run_in_memory(times), with_peak_memory(run_in_memory(times), [[900, 600, 900] * 3])
    untold, told = (timing.timing(run, "head", timing.infer_s).datasets["t0"] for run in runs)
    assert untold.most / untold.least > 4 and told.most / told.least < 1.6


def test_memory_that_varies_by_chance_gives_equal_code_no_more_false_verdicts():
    random = np.random.default_rng(0)
    runs = (
        with_peak_memory(run_in_memory(random.lognormal(0, 0.1, (1, 3, 2, 9))), peaks)
        for peaks in random.normal(500, 1, (200, 3, 9))
    )
    assert share_with_a_verdict(runs) <= 0.05


def test_replicates_find_a_slowdown_that_one_process_cannot():
    random = np.random.default_rng(0)
    found = {
        replicates: np.mean(
            [verdicts(simulated(random, replicates, 1.03))[0] == "slower" for _ in range(40)]
        )
        for replicates in (1, "auto")
    }
    assert found[1] < 0.15
    assert found["auto"] > 0.85


def test_auto_stops_at_a_clear_answer_or_at_its_budget():
    random = np.random.default_rng(0)
    assert len(simulated(random, "auto", 2).replicates) == 4
    times = random.lognormal(0, 0.3, (4, 1, 2, 3))
    due = [
        timing.replicates_due(run_in_memory(times, replicates="auto", replicates_budget_s=seconds))
        for seconds in (2, 6.5, 100)
    ]
    assert due == [4, 6, 8]


@pytest.mark.parametrize(("budget_s", "due"), [(80, 4), (86, 6)])
def test_the_budget_must_cover_the_next_start_of_workers(budget_s, due):
    times = np.random.default_rng(0).lognormal(0, 0.3, (4, 1, 2, 3))
    run = run_in_memory(times, replicates="auto", replicates_budget_s=budget_s)
    (first,) = run.results.values()
    first.startup_s = 40  # For all four replicates, which take a second each.
    assert timing.replicates_due(run) == due


@pytest.mark.parametrize(
    ("replicates", "splits", "gap", "said"),
    [
        (1, 1, 1 / 5.26, "too little data, 5.26x in"),
        (1, 30, 1, "no change larger than 6."),
        (8, 30, 1, "no change larger than 0."),
        (8, 30, 1.02, "slower, 0.98x"),
    ],
)
def test_what_is_said(replicates, splits, gap, said):
    times = np.random.default_rng(0).lognormal(0, 0.01, (replicates, 1, 2, splits))
    times = np.ones_like(times) if splits == 1 else times
    times[:, :, 1] *= gap
    (line,) = wording.verdicts(summarise(run_in_memory(times)))
    assert line.startswith(f"head against base: {said}")


def test_a_gate_calls_nothing_slower_that_the_verdict_does_not():
    times = np.ones((1, 2, 2, 9)) * [[1], [1.03]]
    summary = summarise(run_in_memory(times, gates=Gates(max_slowdown=0.02)))
    assert summary.comparisons["head"].geometric_mean.verdict == "no clear change"
    failure = summary.comparisons["head"].gate_failures[0]
    assert failure.startswith("cannot rule out being over 2.0% slower")


def test_a_cache_that_every_call_bypassed_gets_no_verdict(lab):
    lab.script(seconds={"graph": 0.5}, bypass=["a"])
    assert lab.run() == 0
    tables = lab.summary()["comparisons"]["graph"]["datasets"]
    assert (tables["a"]["verdict"], tables["b"]["verdict"]) == (None, "faster")
    assert lab.run("datasets=[a]", f"out={lab.folder / 'other'}") == 0
    assert "graph against eager: no speed verdict, since every call bypassed" in lab.stdout


def test_each_replicate_has_fresh_processes_and_resumes(lab, monkeypatch):
    monkeypatch.setattr("harness.running.cores.shares", lambda wanted: [(0, 0, 0, 0)])
    lab.script(seconds={"graph": 1.02})
    assert lab.run("replicates=3") == 0
    journal = lab.journal()
    assert [entry["event"] for entry in journal[:5]] == ["start"] * 4 + ["begin"]
    assert len({entry["pid"] for entry in lab.journal("begin")}) == len(lab.journal("start")) == 6
    assert [e["variant"] for e in lab.journal("begin")[::12]] == ["eager", "graph", "graph"]
    assert "graph against eager: slower, 0.98x" in lab.stdout
    assert "3 fresh processes" in lab.stdout
    assert list(pd.read_csv(lab.out / "splits.csv").replicate.value_counts()) == [12] * 3
    assert lab.summary()["variants"]["eager"]["summed_infer_s"] == pytest.approx(6.06)

    (torn,) = lab.out.glob("replicates/1/datasets/a-*.json")
    torn.write_text("{")
    assert lab.harness("report", lab.out) == 3
    assert "INCOMPLETE: 2 of 3 replicates finished" in lab.stdout
    assert f"replicates/1/datasets/{torn.name} is damaged" in lab.stdout
    lab.forget()
    assert (lab.run("replicates=3"), len(lab.journal("begin"))) == (0, 6)

    twin, merged = shutil.copytree(lab.out, lab.folder / "twin"), lab.folder / "merged"
    assert lab.harness("merge", lab.out, twin, "--out", merged) == 0
    assert lab.summary(merged)["replicates"]["finished"] == 3
    assert lab.harness("diff", lab.out, twin) == 0
    assert "3 fresh processes" in lab.stdout


def test_auto_runs_until_it_is_clear_and_checks_every_replicates_bits(lab):
    lab.tables("a")
    assert lab.run() == 0
    lab.script(faults={"a": "one bit"})
    assert lab.run("replicates=auto") == 1
    assert lab.summary()["replicates"] == {"asked": "auto", "finished": 4, "due": 4}
    assert "predictions differ on 1 of 3 splits" in lab.stdout
    assert (lab.run("replicates=0"), lab.run("replicates=many")) == (2, 2)


def test_the_progress_bar_names_the_tables_in_flight(lab):
    lab.tables("churn")
    assert lab.run() == 0
    assert "splits: churn" in lab.output
