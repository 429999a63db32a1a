import errno
import itertools
import json
import re
import shutil
import signal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import disk
from harness.reporting import markdown
from harness.scores.summary import summarise
from harness.store.folder import RunFolder
from harness.store.loading import load_run
from harness.store.schema import to_json
from tests.harness.made_up_run import made_up_run

ODD_VALUES = ["null", "0", "-1", "NaN", "1e308", "1e999", '"x"', "[]", "{}", "true"]


def test_a_resume_runs_only_what_is_missing_and_may_add_datasets(lab):
    assert lab.run("datasets=[a]") == 0
    lab.forget()
    assert lab.run("datasets=[b]") == 0
    assert (lab.datasets_run(), lab.summary()["finished"]["datasets"]) == ({"b"}, 2)
    lab.forget()
    assert (lab.run(), lab.journal()) == (0, [])


def test_a_resume_that_differs_is_refused_by_name(lab):
    assert lab.run("datasets=[a]") == 0
    before = (lab.out / "run.json").read_text()
    for override, named in {
        "model.num_estimators=4": "model.num_estimators: 8 against 4",
        "model.seed=1": "weights.seed: 0 against 1",
        "max_splits=2": "splits of a: 3 against 2",
        "suite.seed=1": "data of a",
        "variants.graph.graph=full": "variants.graph.graph: network against full",
        "candidates=[graph_full]": "variants:",
    }.items():
        assert lab.run(override) == 2
        assert named in lab.output
    table = (lab.folder / "0.csv").read_text()
    (lab.folder / "0.csv").write_text(table.replace("\n0.", "\n9.", 1))
    assert lab.run() == 2
    assert "data of a" in lab.output
    assert (lab.out / "run.json").read_text() == before
    (lab.folder / "0.csv").write_text(table)
    lab.script(weights="1" * 64)
    assert lab.run() == 2
    assert "other weights" in lab.output


@pytest.mark.parametrize(
    ("stop", "events"),
    [(signal.SIGKILL, 1), (signal.SIGKILL, 14), (signal.SIGINT, 20), (signal.SIGTERM, 7)],
)
@pytest.mark.slow
def test_a_signal_costs_only_the_dataset_in_flight(lab, stop, events):
    lab.tables("a", "b", "c")
    lab.script(hold_at=events)
    with lab.start(
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
    ) as run:
        lab.wait_for(lambda: len(lab.journal()) >= events)
        run.send_signal(stop)
        output = run.communicate()[0]
    if stop != signal.SIGKILL:
        assert (run.returncode, "INCOMPLETE" in output) == (3, True)
    started, finished = lab.datasets_run(), set(lab.load().results)
    assert len(started - finished) <= 1
    lab.forget(), lab.script()
    assert lab.run() == 0
    assert len(lab.journal("begin")) == 6 * (3 - len(finished))


@pytest.mark.slow
def test_a_full_disk_at_any_write_loses_nothing_that_was_finished(lab, monkeypatch):
    """The disk stays full from one write on, which also leaves the folder as a kill there would."""
    write = disk.write_bytes
    assert lab.harness(*lab.arguments("dry_run=true")) == 0
    for allowed in itertools.count():
        lab.out, count = lab.folder / f"run{allowed}", itertools.count()

        def filling(path, content, count=count, allowed=allowed):
            if next(count) >= allowed:
                raise OSError(errno.ENOSPC, "No space left on device")
            write(path, content)

        with monkeypatch.context() as patch:
            patch.setattr(disk, "write_bytes", filling)
            status = lab.run("candidates=[]", "max_splits=1")
        if status == 0:
            break
        assert (status, "No space left" in lab.output) == (3, True)
        finished = len(list(lab.out.glob("datasets/*.json")))
        lab.forget()
        assert lab.run("candidates=[]", "max_splits=1") == 0
        assert len(lab.datasets_run()) == 2 - finished
    assert allowed > 10


def test_a_write_that_fails_halfway_leaves_the_old_file(tmp_path, monkeypatch):
    disk.write_text(tmp_path / "file", "old")
    monkeypatch.setattr("os.fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        disk.write_text(tmp_path / "file", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.slow
def test_any_torn_file_costs_at_most_its_dataset(lab):
    assert lab.run() == 0
    staged = (lab.folder / "harness_cache").rglob("*.*")
    for path in sorted([*lab.out.rglob("*.*"), *staged]):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        is_a_result = path.parent.name in ("datasets", "predictions")
        assert lab.harness("report", lab.out) == (3 if is_a_result else 0)
        if lab.out in path.parents and (is_a_result or path.name.startswith("run.")):
            assert f"{path.name} is damaged" in lab.stdout
        lab.forget()
        assert lab.run() == 0
        assert len(lab.datasets_run()) == is_a_result


def test_one_copy_of_the_experiment_is_enough_and_with_none_nothing_is_touched(lab):
    assert lab.run() == 0
    lab.forget()
    for name in ("run.json", "run.copy.json"):
        (lab.out / name).unlink()
        assert (lab.run(), lab.journal()) == (0, [])
    for name in ("run.json", "run.copy.json"):
        (lab.out / name).write_text("{")
    before = disk.files_sha256(lab.out, list(lab.out.rglob("*.*")))
    assert (lab.run("datasets=[a]"), "both damaged" in lab.output) == (2, True)
    assert disk.files_sha256(lab.out, list(lab.out.rglob("*.*"))) == before


def test_results_that_cannot_be_read_are_set_aside_and_not_deleted(lab):
    assert lab.run("datasets=[a]", "candidates=[]") == 0
    RunFolder(lab.out).file("datasets", "a").write_text("torn")
    assert lab.run("datasets=[b]", "candidates=[]", "model.seed=1") == 0
    assert sorted(path.suffix for path in (lab.out / "damaged").iterdir()) == [".json", ".npz"]


def test_no_change_to_a_stored_value_costs_more_than_its_dataset(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.scores.summary._add_standings", lambda *_: None)
    folder = made_up_run(tmp_path, ["a", "b"], splits=2)
    files = [folder.file(kind, "a") for kind in ("datasets", "references")]
    originals = {path: path.read_text() for path in files}

    @settings(max_examples=60)
    @given(st.sampled_from(files), st.integers(0, 999), st.sampled_from(ODD_VALUES))
    def check(path, position, odd):
        values = list(re.finditer(r'(?<=: )("[^"]*"|[\w.]+)', text := originals[path]))
        start, stop = values[position % len(values)].span()
        path.write_text(text[:start] + odd + text[stop:])
        try:
            run = load_run(folder)
        finally:
            path.write_text(text)
        summary = summarise(run)
        json.dumps(to_json(summary), allow_nan=False), markdown.report(run, summary, ())
        assert run.missing in ([], ["a"])
        assert not run.missing or path.name in " ".join(summary.warnings)

    check()


def test_a_folder_with_other_files_or_a_newer_format_is_left_alone(lab):
    assert lab.run(f"out={lab.folder}") == 2
    assert lab.harness("report", lab.folder) == 2
    lab.out.mkdir()
    (lab.out / "run.json").write_text(json.dumps({"format_version": 99}))
    assert lab.run() == 2
    assert "Upgrade the harness" in lab.output


def test_merge_joins_parts_and_says_when_hardware_differs(lab):
    one, two, other, merged = (lab.folder / name for name in ("one", "two", "other", "merged"))
    assert lab.run("datasets=[a]", f"out={one}") == 0
    lab.script(card="Other card", faults={"b": "crash once"})
    assert lab.run("datasets=[b]", f"out={two}") == 0
    assert lab.run("datasets=[b]", f"out={other}", "model.seed=5") == 0
    assert lab.harness("merge", one, other, "--out", merged) == 2
    assert ("weights.seed" in lab.output, merged.exists()) == (True, False)
    assert lab.harness("merge", one, two, "--out", merged) == 0
    assert "Hardware differs" in lab.stdout
    summary = lab.summary(merged)
    assert summary["comparisons"]["graph"]["identical"] == 6
    assert (merged / summary["failures"][0]["log"]).is_file()
    assert lab.harness("merge", one, two, "--out", merged) == 2


def test_diff_compares_two_finished_runs(lab):
    def run(name, *overrides, **script):
        lab.script(**script)
        lab.run(f"out={lab.folder / name}", *overrides)
        return lab.folder / name

    first = run("first")
    assert lab.harness("diff", first, run("fast", card="New", seconds={"graph": 0.5})) == 0
    assert "B-graph against A-graph: faster, 2.00x" in lab.stdout
    assert "Hardware differs" in lab.stdout
    changed = run("changed", faults={"a": "one bit"})
    assert lab.harness("diff", first, changed, "--out", lab.folder / "diff") == 1
    assert lab.summary(lab.folder / "diff" / "B-graph")["comparisons"]["B-graph"]["identical"] == 5
    shutil.rmtree(changed / "predictions")
    assert lab.harness("diff", first, changed) == 1
    for index, (override, named) in enumerate(
        {
            "suite.seed=1": "data of a",
            "model.seed=1": "weights",
            "datasets=[a]": "only one has b",
        }.items()
    ):
        assert lab.harness("diff", first, run(f"other{index}", override)) == 2
        assert named in lab.output


def test_diff_says_that_code_is_the_same_only_where_hashes_show_it(lab):
    assert lab.run("candidates=[]", "datasets=[a]") == 0
    assert (lab.harness("diff", lab.out, lab.out), "the same code" in lab.stdout) == (0, True)
    experiment = (folder := RunFolder(lab.out)).experiment()
    experiment.variants["eager"].outside_sha256 = None
    folder.save_experiment(experiment)
    assert (lab.harness("diff", lab.out, lab.out), "the same code" in lab.stdout) == (0, False)
