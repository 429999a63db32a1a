"""`harness history`."""

import shutil

import pytest

from harness.assets.git import git
from tests.harness.repositories import Repository

pytestmark = pytest.mark.usefixtures("quick_builds")
CODE = "sdm/__init__.py"


@pytest.fixture
def repo(lab, monkeypatch):
    lab.tables("a")
    monkeypatch.setattr("harness.reporting.plots.render", lambda _: {"png": b"", "svg": b""})
    return Repository(lab.folder / "repo")


def grow(repo, count, changes):
    """`changes` has the new code by the commit's number. The other commits are of the docs."""
    return {
        number: repo.commit(
            {CODE: changes[number]} if number in changes else {"README.md": f"{number} of {count}"},
            f"Commit <{number}>",
        )
        for number in range(1, count + 1)
    }


def listed(lab):
    """What is said of each commit that the report names."""
    table = lab.report().partition("\n\n")[2].partition("\n\n")[0]
    rows = [[cell.strip() for cell in line.split("|")] for line in table.splitlines()[2:]]
    return {row[1]: row[4] for row in rows}


@pytest.mark.slow
def test_of_a_hundred_commits_it_names_three_and_later_runs_only_the_new(lab, repo):
    good = git(repo.path, "rev-parse", "HEAD")
    changes = {
        20: "SLOWDOWN = 1.2",
        40: "SLOWDOWN = 1.2\nHARMLESS = 1",
        60: "SLOWDOWN = 0.6",
        80: "SLOWDOWN = 0.6\nSHIFT = 1",
    }
    commits = grow(repo, 100, changes)
    expected = {
        commits[20][:12]: "slower: inference time +20.0%",
        commits[60][:12]: "faster: inference time -50.0%",
        commits[80][:12]: "predictions change on 3 of 3 splits",
    }
    assert lab.on_refs("history", repo.path, f"{good}..main") == 0
    assert (lab.stdout.partition("\n")[0], listed(lab)) == ("## 3 changes in 100 commits", expected)
    assert len(list(lab.out.glob("builds/*"))) == len(changes)
    assert "Commit &lt;20&gt;" in (lab.out / "report.html").read_text()

    lab.forget()
    grow(repo, 2, {2: changes[80] + "\nHARMLESS = 1"})
    assert lab.on_refs("history", repo.path, f"{good}..main") == 0
    assert listed(lab) == expected
    assert [each["variant"] for each in lab.journal("start")].count("head") == 1
    assert lab.on_refs("history", repo.path, f"{good}..main", "max_splits=2") == 2
    assert "a history of other settings: splits of a: 3 against 2" in lab.output


def test_steps_narrows_in_on_a_change_and_a_broken_commit_stays_a_suspect(lab, repo):
    changes = {n: f"STEP = {n}\nSLOWDOWN = {1 + (n > 6)}" for n in range(1, 9)}
    commits = grow(repo, 8, changes | {6: "raise ImportError"})
    assert lab.on_refs("history", repo.path, "main~8..main", "steps=2") == 0
    either = f"{commits[7][:12]} or {commits[6][:12]}"
    assert listed(lab) == {either: "slower: inference time +100.0%"}
    assert f"Skipped {commits[6][:12]}" in lab.stdout
    assert "4 commits were not timed" in lab.stdout


def test_many_small_steps_are_a_drift_and_the_size_that_could_hide_is_said(lab, repo):
    commits = grow(repo, 3, {n: f"SLOWDOWN = 1.03 ** {n}" for n in (1, 2, 3)})
    assert lab.on_refs("history", repo.path, "main~3..main") == 0
    assert lab.stdout.startswith("## 1 drift in 3 commits")
    ((span, said),) = listed(lab).items()
    assert (span[-12:], said) == (commits[3][:12], "slower: inference time +9.3%")
    assert "A change in inference time of under 10% could go unseen" in lab.stdout


def test_no_commit_is_blamed_for_what_another_branch_did(lab, repo):
    repo.branch("release", {CODE: "SHIFT = 1"})
    grow(repo, 1, {})
    assert lab.on_refs("history", repo.path, "release..main") == 0
    assert lab.stdout.startswith("## No clear change in 1 commit")
    assert "is on another branch" in lab.stdout


@pytest.mark.slow
def test_it_outlives_its_ledger_and_its_anchor_but_not_its_table(lab, repo):
    def heading():
        lab.forget()
        assert lab.on_refs("history", repo.path, "main~..main") == 0
        return lab.stdout.partition("\n")[0]

    grow(repo, 1, {1: "SLOWDOWN = 2"})
    assert heading() == "## 1 change in 1 commit"
    ledger = lab.out / "history.json"
    for damage in (lambda: ledger.write_text("{"), ledger.unlink):
        damage()
        assert (heading(), lab.journal("start")) == ("## 1 change in 1 commit", [])

    git(repo.path, "checkout", "-q", "--orphan", "squashed")
    grow(repo, 2, {1: "SLOWDOWN = 2\nOTHER = 1", 2: "SLOWDOWN = 2"})
    git(repo.path, "branch", "-M", "squashed", "main")
    git(lab.folder, "clone", "-q", "--no-local", str(repo.path), "clone")
    shutil.rmtree(repo.path)
    (lab.folder / "clone").rename(repo.path)
    assert heading() == "## No clear change in 1 commit"
    assert "has taken its place" in lab.stdout

    table = lab.folder / "0.csv"
    table.write_text(table.read_text() + "1,2,3\n")
    assert lab.on_refs("history", repo.path, "main~..main") == 2
    assert "a history of other settings: data of a" in lab.output
