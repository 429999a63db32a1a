"""bisect, a range of commits, and a change that holds no code."""

import pytest

from harness.assets.git import git

pytestmark = pytest.mark.usefixtures("quick_builds")
CODE = "sdm/__init__.py"


def test_bisect_finds_the_commit_skips_what_it_must_and_resumes(lab, repo):
    good = git(repo.path, "rev-parse", "HEAD")
    repo.commit({"README.md": "docs"})
    broken = repo.commit({CODE: "raise ImportError"})
    repo.commit({CODE: "STEP = 1"})
    changed = repo.commit({CODE: "SHIFT = 1"})
    docs = repo.commit({"README.md": "more docs"})
    repo.commit({CODE: "SHIFT = 1\nSLOWDOWN = 2"})
    (repo.path / CODE).write_text("unsaved work")
    assert lab.on_refs("bisect", repo.path, good, "main") == 0
    assert (
        f"changes the predictions against GOOD, and its parent does not:\n  {changed} "
        in lab.stdout
    )
    assert not (lab.out / changed[:12]).exists() or not (lab.out / docs[:12]).exists()
    assert (repo.path / CODE).read_text() == "unsaved work"

    lab.forget()
    assert lab.on_refs("bisect", repo.path, f"{good}..main", "gates.max_slowdown=0.5") == 0
    assert (
        f"is slower against GOOD, and its parent does not:\n  {git(repo.path, 'rev-parse', 'HEAD')}"
        in lab.stdout
    )
    assert lab.journal() == []

    git(repo.path, "checkout", "-qf", broken)
    after = repo.commit({CODE: "SHIFT = 2"})
    assert lab.on_refs("bisect", repo.path, good, after) == 3
    assert f"Skipped {broken[:12]} (change), which does not build or run" in lab.stdout
    assert f"where its parent does not:\n  {broken} change\n  {after} change\n" in lab.stdout


def test_bisect_needs_a_bad_commit_after_the_good_one(lab, repo):
    repo.commit({CODE: "STEP = 1"})
    for refs, said in {
        ("main~1", "main"): "passes every gate",
        ("main", "main~1"): "Give the older one first",
        ("main", "WORKTREE"): "Commit it",
    }.items():
        assert (lab.on_refs("bisect", repo.path, *refs), said in lab.output) == (2, True)


def test_a_range_is_one_run_with_each_commit_that_changes_the_code(lab, repo):
    slow = repo.commit({CODE: "SLOWDOWN = 2"})
    repo.commit({"README.md": "docs"})
    fast = repo.commit({CODE: "SLOWDOWN = 0.5"})
    assert lab.on_refs("compare", repo.path, "main~3..main") == 0
    found = {name: each["speedups"]["a"] for name, each in lab.summary()["comparisons"].items()}
    assert found == pytest.approx({f"c1-{slow[:7]}": 0.5, f"c3-{fast[:7]}": 2})


def test_a_change_to_the_docs_may_pass_at_once_but_one_to_a_data_file_runs(lab, repo):
    repo.branch("docs", {"README.md": "docs"})
    repo.branch("tuned", {"sdm/blocks.json": "[64]"})
    assert lab.on_refs("compare", repo.path, "main", "docs") == 2
    assert lab.on_refs("compare", repo.path, "main", "docs", "pass_same_code=true") == 0
    report = lab.report()
    assert (report.startswith("## Skipped"), "Passed" in report, lab.journal()) == (True, False, [])
    assert lab.on_refs("compare", repo.path, "main", "tuned", "pass_same_code=true") == 0
    assert lab.report().startswith("## Passed")


def test_bisect_blames_no_commit_where_good_differs_from_itself(lab, repo):
    good = repo.commit({CODE: "NOISE = 1"})
    repo.commit({CODE: "NOISE = 1\nHARMLESS = 1"})
    assert lab.on_refs("bisect", repo.path, good, "main") == 2
    assert ("GOOD differs from itself" in lab.output, "This commit" in lab.output) == (True, False)


def test_after_a_revert_bisect_does_not_claim_to_have_found_the_first_break(lab, repo):
    for code in ("SHIFT = 1", "REVERTED = 1", "REVERTED = 2"):
        repo.commit({CODE: code})
    second = repo.commit({CODE: "SHIFT = 2"})
    assert lab.on_refs("bisect", repo.path, "main~4", "main") == 0
    assert f"and its parent does not:\n  {second} " in lab.stdout
    assert ("1 earlier commit(s) were not tried" in lab.stdout, "first" in lab.stdout) == (
        True,
        False,
    )


def test_where_good_has_moved_on_the_merge_base_is_named_and_three_dots_start_there(lab, repo):
    base = git(repo.path, "rev-parse", "HEAD")
    topic = repo.branch("topic", {CODE: "HARMLESS = 1"})
    repo.commit({CODE: "SHIFT = 1"})
    assert lab.on_refs("bisect", repo.path, "main", "topic") == 2
    assert f"The merge base, {base[:12]}" in lab.output
    assert "This commit" not in lab.output
    assert lab.on_refs("compare", repo.path, "main...topic", f"out={lab.folder / 'range'}") == 0
    variants = lab.summary(lab.folder / "range")["variants"].values()
    assert [variant["source"]["commit"] for variant in variants] == [base, topic]


def test_a_ranges_dry_run_lists_its_commits(lab, repo):
    first, second = (repo.commit({CODE: f"STEP = {number}"})[:7] for number in (1, 2))
    assert lab.on_refs("compare", repo.path, "main~2..main", "dry_run=true") == 0
    assert f"Variants: base, c1-{first}, c2-{second}\n" in lab.stdout
