"""No difference in predictions that is on disk goes unreported, whatever was done to the folder."""

import dataclasses
import itertools
import json
import re
import shutil

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from harness.reporting import markdown
from harness.scores.summary import summarise
from harness.store.folder import RunFolder
from harness.store.loading import load_run
from harness.store.merge import merge
from harness.store.pairing import pair_runs
from harness.store.records import prediction_sha256
from tests.harness.made_up_run import made_up_run

TABLES = ["a", "b"]
part, table, replicate = st.integers(0, 1), st.sampled_from(TABLES), st.integers(0, 2)
STEPS = st.one_of(
    st.tuples(st.just("time"), part, table, replicate, st.booleans()),
    st.tuples(
        st.just("tear"), part, table, replicate, st.sampled_from(["datasets", "predictions"])
    ),
    st.tuples(st.just("ask for replicates"), part, st.integers(1, 3)),
    st.tuples(st.just("share without predictions"), part),
    st.tuples(st.just("merge"), part),
)


class Folders:
    """Two runs of one experiment, and what commands and accidents do to them."""

    def __init__(self, original, home):
        self.original, self.homes = original, (home / str(n) for n in itertools.count())
        self.parts = [RunFolder(shutil.copytree(original.path, next(self.homes))) for _ in (0, 1)]

    def time(self, part, table, replicate, differs):
        folder, result = self.parts[part], load_run(self.original).results[table]
        if not folder.has_predictions():
            return  # A resume refuses such a folder.
        predictions = self.original.predictions(table)
        predictions["graph.r0f0"] += differs
        result.rows_of("graph")[0].prediction_sha256 = prediction_sha256(predictions["graph.r0f0"])
        folder.keep_as_replaced(folder.replicate(replicate), table)
        folder.replicate(replicate).save_result(result, predictions)

    def tear(self, part, table, replicate, kind):
        if (path := self.parts[part].replicate(replicate).file(kind, table)).exists():
            path.write_bytes(path.read_bytes()[:100])

    def ask_for_replicates(self, part, count):
        folder = self.parts[part]
        folder.save_experiment(dataclasses.replace(folder.experiment(), replicates=count))

    def share_without_predictions(self, part):
        for each in self.parts:  # A merge wants both parts alike in this.
            for folder in list(each.path.rglob("predictions")):
                shutil.rmtree(folder)

    def merge(self, part):
        before = set().union(*map(differing_on_disk, self.parts))
        self.parts[part] = merge([self.parts[part], self.parts[1 - part]], next(self.homes))
        assert differing_on_disk(self.parts[part]) == before


def differing_on_disk(folder):
    """Read without the harness: the tables of which any readable file shows other bits."""
    found = set()
    for path in folder.path.rglob("datasets/*.json"):
        if len(path.read_bytes()) > 100:
            rows = json.loads(path.read_bytes())["rows"]
            found |= (
                {rows[0]["dataset"]} if len({r["prediction_sha256"] for r in rows}) > 1 else set()
            )
    for path in folder.path.rglob("predictions/*.npz"):
        if len(path.read_bytes()) > 100:
            with np.load(path) as stored:
                if (stored["graph.r0f0"] != stored["eager.r0f0"]).any():
                    found.add(path.name.partition("-")[0])
    return found


@pytest.mark.slow
def test_after_any_sequence_of_commands(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    original = made_up_run(tmp_path / "original", TABLES, splits=1)
    shutil.rmtree(original.path / "references")
    homes = (tmp_path / str(number) for number in itertools.count())

    @settings(max_examples=60)
    @given(st.lists(STEPS, min_size=2, max_size=7))
    @example([("time", 0, "a", 1, True), ("ask for replicates", 0, 2), ("merge", 0)])
    @example([("time", 1, "a", 0, True), ("merge", 0)])
    @example([("time", 0, "a", 0, True), ("tear", 0, "a", 0, "datasets"), ("merge", 1)])
    @example(
        [("time", 0, "a", 0, True), ("tear", 0, "a", 0, "datasets"), ("time", 0, "a", 0, False)]
    )
    def check(steps):
        folders = Folders(original, next(homes))
        for name, *arguments in steps:
            getattr(folders, name.replace(" ", "_"))(*arguments)
        for folder in folders.parts:
            run, expected = load_run(folder), differing_on_disk(folder)
            summary = summarise(run)
            text = markdown.headline(run, summary)
            listed = re.findall(r"(?m)^\| graph +\| (\w+)(?:, repeat| +\|)", text)
            reported = {t for t in TABLES if t in listed or f": {t}" in _said(text)}
            assert reported == expected
            assert not expected or (summary.status != 0 and "Passed" not in text)
            if not run.missing:
                paired = summarise(pair_runs(original, folder)[1])
                assert {
                    each.dataset for each in paired.comparisons["B-graph"].differences
                } == expected

    check()


def _said(text):
    """The warning that stands in for the table of differences where no dataset is finished."""
    return text.partition("predictions differ on")[2].partition("\n")[0].replace(",", ":")


def test_a_failed_second_replicate_fails_its_merge_with_a_run_of_one(lab):
    first, second, merged = (lab.folder / name for name in ("first", "second", "merged"))
    assert lab.run("datasets=[a]", f"out={first}") == lab.run("datasets=[b]", f"out={second}") == 0
    lab.script(faults={"a": "one bit"})
    assert lab.run("datasets=[a]", f"out={first}", "replicates=2") == 1
    assert "1 of 2 timing(s) to run: 1 dataset(s), 2 times each" in lab.output
    assert lab.harness("merge", first, second, "--out", merged) == 1
    assert "a, repeat 0, fold 1 | 1 of 10" in lab.stdout
