"""`harness history`."""

import pytest

from harness.assets.git import git

from .repositories import Repository

CODE = "sdm/__init__.py"


@pytest.fixture
def repo(lab, monkeypatch):
    lab.tables("a")
    monkeypatch.setattr("harness.report.plots.render", lambda _: {"png": b"", "svg": b""})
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
