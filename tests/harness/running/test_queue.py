import json
from collections import Counter
from multiprocessing.connection import Connection
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest

from harness.running.jobs import turn_order
from harness.running.process import start_together
from harness.store.folder import RunFolder


def test_a_run_writes_its_folder_and_ends_on_the_summary(lab):
    lab.script(seconds={"graph": 0.5})
    assert lab.run() == 0
    summary = lab.summary()
    comparison = summary["comparisons"]["graph"]
    assert (comparison["splits"], comparison["identical"]) == (6, 6)
    assert comparison["speedups"] == {"a": 2, "b": 2}
    assert summary["variants"]["eager"]["median_infer_s_per_1k"] == pytest.approx(
        (101 + 1010 / 11) / 2
    )
    header = "variant,dataset,repeat,fold,metric,metric_error,time_train_s,time_infer_s,"
    header += "n_test,prediction_sha256"
    assert (lab.out / "splits.csv").read_text().startswith(header)
    assert json.loads((lab.out / "run.json").read_text())["format_version"] == 4
    assert set(lab.stdout.splitlines()) <= set(lab.report().splitlines())
    assert "no graph was captured" in lab.stdout
    assert [entry["dataset"] for entry in lab.journal("begin")] == ["b"] * 6 + ["a"] * 6


def test_eight_slots_run_whole_datasets_with_one_worker_computing_at_a_time(lab):
    lab.gpus(8)
    lab.tables(*"abcdefghijkl")
    assert lab.run() == 0
    assert Counter(entry["gpu"] for entry in lab.journal("start")) == dict.fromkeys("01234567", 2)
    turns = pd.DataFrame(lab.journal()).query("event != 'start'")
    assert (turns.groupby("dataset").gpu.nunique() == 1).all()
    for _, slot in turns.groupby("gpu"):
        assert list(slot.event) == ["begin", "end"] * (len(slot) // 2)
    for _, own in turns.query("event == 'begin'").groupby(["dataset", "variant"]):
        assert (list(own.position), own.pid.nunique()) == ([0, 1, 2], 1)
    assert lab.summary()["finished"] == {"datasets": 12, "splits": 36}


@pytest.mark.parametrize(
    ("threads", "expected"),
    [((2, 2, 2), "0 1 -0 2 -1 -2"), ((1, 1, 2), "0 1 2 -0 -1 -2"), ((9, 9), "0 -0 1 -1")],
)
def test_no_more_workers_warm_up_at_once_than_four_cores_hold(threads, expected):
    steps = []
    workers = [
        SimpleNamespace(
            busy_cores=count,
            begin_start=lambda n=n: steps.append(f"{n}"),
            await_start=lambda _, n=n: steps.append(f"-{n}"),
        )
        for n, count in enumerate(threads)
    ]
    start_together(workers, 4, 1)
    assert steps == expected.split()


def test_workers_open_a_table_side_by_side(lab):
    lab.script(meeting=str(lab.folder))  # Each waits for the other, so one at a time would hang.
    assert (lab.run("limits.split_s=30"), lab.summary()["failures"]) == (0, [])


def test_gpus_count_within_an_inherited_list(lab, monkeypatch):
    lab.gpus(8)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-abc,2")
    assert lab.run("gpus=[1,2]") == 0
    assert {entry["gpu"] for entry in lab.journal()} == {"GPU-abc", "2"}
    assert lab.run("gpus=[3]") == 2
    assert "3 GPU(s) are visible" in lab.output


@pytest.mark.parametrize("count", [2, 3, 4])
def test_every_variant_takes_every_place_in_the_order(count):
    orders = [turn_order(range(count), position) for position in range(2 * count)]
    for place in range(count):
        assert Counter(order[place] for order in orders) == dict.fromkeys(range(count), 2)
    assert sum(order.index(0) < order.index(1) for order in orders) == count


@pytest.mark.parametrize(
    ("processes", "memory", "warned"), [(3, 0, True), (0, 9000, True), (0, 0, False)]
)
def test_another_process_on_the_gpu_is_warned_of(lab, processes, memory, warned):
    lab.gpus(1, processes, memory)
    assert lab.run("datasets=[a]") == 0
    assert ("Another process was using GPU 0" in lab.stdout) is warned


def test_one_changed_bit_fails_the_run_unless_a_tolerance_allows_it(lab):
    lab.script(faults={"a": "one bit"})
    assert lab.run() == 1
    (change,) = lab.summary()["comparisons"]["graph"]["differences"]
    assert (change["dataset"], change["fold"], change["values"], change["of"]) == ("a", 1, 1, 10)
    assert 0 < change["max_abs"] < 1e-6
    assert "| 1 of 30 " in lab.stdout
    assert lab.run("gates.tolerance=1e-12") == 1
    assert lab.run("gates.tolerance=1e-6") == 0
    assert "within tolerance, not identical" in lab.stdout


def test_report_compares_the_stored_predictions_again(lab):
    assert lab.run() == 0
    folder = RunFolder(lab.out)
    stored = folder.predictions("b")
    stored["graph.r0f2"].view(np.uint32)[3] ^= 1
    np.savez(folder.file("predictions", "b"), **stored)
    assert lab.harness("report", lab.out) == 1


def test_the_slowdown_gate(lab):
    lab.script(seconds={"graph": 1.1})
    assert lab.run() == 0
    assert lab.run("gates.max_slowdown=0.15") == 0
    assert lab.run("gates.max_slowdown=0.05") == 1
    assert "over 5.0% slower" in lab.stdout


def test_a_variant_runs_against_itself_in_two_workers(lab):
    assert lab.run("candidates=[eager]") == 0
    assert list(lab.summary()["comparisons"]) == ["eager_again"]
    assert len({entry["pid"] for entry in lab.journal()}) == 2


def test_failing_datasets_are_tried_twice_and_the_others_go_on(lab, monkeypatch):
    poll, hung = Connection.poll, lab.folder / "journal.hung"

    def out_of_time_once_hung(connection, limit_s):
        lab.wait_for(lambda: poll(connection) or hung.exists())
        hung.unlink(missing_ok=True)
        return poll(connection)

    monkeypatch.setattr(Connection, "poll", out_of_time_once_hung)
    lab.tables("fine", "crash", "hang", "memory", "nan", "crash once")
    lab.script(faults={name: name for name in ("crash", "hang", "memory", "nan", "crash once")})
    assert lab.run("limits.split_s=3") == 3
    summary = lab.summary()
    assert (summary["complete"], summary["missing"]) == (False, ["crash", "hang", "memory", "nan"])
    tries = Counter(failure["dataset"] for failure in summary["failures"])
    assert tries == {"crash": 2, "hang": 2, "memory": 2, "nan": 2, "crash once": 1}
    assert lab.stdout.startswith("## INCOMPLETE: 2 of 6")
    for cause in ("Segmentation fault", "hung for 3 s", "out of memory", "NaN"):
        assert cause in lab.stdout
    logs = {
        failure["dataset"]: (lab.out / failure["log"]).read_text()
        for failure in summary["failures"]
    }
    assert "misbehave" in logs["hang"]
    lab.script()
    assert lab.run() == 0


@pytest.mark.parametrize("fault", ["bad_gpus", "dead_gpus"])
def test_a_gpu_that_keeps_failing_is_retired_and_costs_no_dataset(lab, fault, monkeypatch):
    monkeypatch.setattr("harness.running.queue._FAILURES_TO_RETIRE", 2)
    lab.gpus(2)
    lab.tables(*"abcdef")
    lab.script(waits_for_retirement="0", **{fault: ["1"]})
    assert lab.run("max_splits=2") == 0
    assert "GPU 1 kept failing and was retired" in lab.stdout


def test_a_run_whose_only_gpu_is_dead_is_incomplete(lab):
    lab.gpus(1)
    lab.script(dead_gpus=["0"])
    assert lab.run() == 3
    assert "INCOMPLETE: 0 of 2" in lab.stdout


def test_workers_end_with_their_parent(lab):
    lab.script(faults={"b": "hang"})
    with lab.start() as parent:
        lab.wait_for(lambda: len(lab.journal("begin")) == 3)
        workers = [psutil.Process(entry["pid"]) for entry in lab.journal("start")]
        assert lab.run() == 2
        assert "Another run is writing" in lab.output
        parent.kill()

    def is_gone(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    lab.wait_for(lambda: all(map(is_gone, workers)))
