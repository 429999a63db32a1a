"""The Python interface, and its page of the manual."""

import re
import subprocess
import sys

import pandas as pd
import pytest

import harness
from harness import api, cli
from tests.conftest import ROOT
from tests.harness.repositories import Repository


def test_the_manuals_examples_run(lab, monkeypatch, quick_builds):
    """On a stand-in engine, but for the example that names a model of its own."""
    repo = Repository(lab.folder / "my-model")
    repo.branch("my-branch", {"sdm/__init__.py": "SLOWDOWN = 0.5\n"})
    (work := lab.folder / "work").mkdir()
    monkeypatch.chdir(work)
    real, fake = api._configured, lab.arguments()[4:7]

    def on_the_stand_in(name, repo, words, **options):
        extra = ["references=false"] if "model=sklearn" in words else fake
        return real(name, repo, [*words, *extra], **options)

    monkeypatch.setattr(api, "_configured", on_the_stand_in)
    names = {}
    for code in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/python.md").read_text()):
        exec(code, names)
    assert names["compared"].summary["comparisons"]["head"]["speedups"]["iris"] == 2
    assert len(names["run"].splits) == 4 * 3
    found, loans = names["own"].predictions("default", "loans"), names["loans"]
    assert list(found) == ["split", "row", "truth", "no", "yes"]
    assert found["truth"].tolist() == loans["defaulted"][found["row"]].tolist()
    assert (found[["no", "yes"]].idxmax(axis=1) == found["truth"]).mean() > 0.9
    assert (lab.capsys.readouterr().out, "&lt;h1&gt;Done" in names["own"]._repr_html_()) == (
        "",
        True,
    )


def test_every_command_is_a_function_that_raises_and_never_exits(lab):
    assert all(getattr(harness, each.__name__) is each for each in cli.COMMANDS)
    for call in (
        lambda: harness.run("max_split=1"),
        lambda: harness.run(["max_splits=1"]),
        lambda: harness.compare(".", "main"),
        lambda: harness.load(lab.folder),
        lambda: harness.run(tables={"t": pd.DataFrame()}),
        lambda: harness.run(tables={"t": (pd.DataFrame({"a": [1, "b"]}), "a")}),
    ):
        with pytest.raises(harness.InputError):
            call()


def test_a_name_outside_ascii_needs_no_quotes(lab):
    lab.tables("häuser 1", "2019", "b")
    run = harness.run(*lab.arguments("datasets=[häuser 1,2019]")[1:])
    assert list(run.predictions("graph", "2019")) == ["split", "row", "truth", "prediction"]
    assert (run.status, set(harness.load(lab.out).splits["dataset"])) == (0, {"häuser 1", "2019"})
    assert (lab.run("model.params.name=é"), "with quotes" in lab.output) == (2, True)


def test_the_import_is_light():
    code = "import sys, harness; harness.run; sys.exit(bool({'pandas', 'hydra'} & {*sys.modules}))"
    assert subprocess.call([sys.executable, "-c", code]) == 0
