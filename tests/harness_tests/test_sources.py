"""Finding and building sources. test_end_to_end.py runs real ones."""

import pytest

from harness import disk
from harness.assets.git import git
from harness.assets.sources import find_source, without_credentials
from harness.config import Variant
from harness.errors import InputError

from .repositories import Repository


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path / "my repo")


def compare(lab, repo, base, head, *overrides):
    shared = [a for a in lab.arguments("datasets=[a]")[1:] if not a.startswith("candidates")]
    return lab.harness("compare", "--repo", repo, base, head, *shared, *overrides)


def test_every_kind_of_ref_names_its_commit_and_shares_one_build(repo, tmp_path):
    commit = repo.branch("feature", {"sdm/__init__.py": "fast = True\n"})
    git(repo.path, "tag", "-a", "v1", "-m", "v1", commit)
    git(repo.path, "update-ref", "refs/pull/994/head", commit)
    cache = tmp_path / "cache"
    for place in (repo.path.as_uri(), str(repo.path)):
        for ref in ("feature", "v1", commit, commit[:8], "refs/pull/994/head"):
            source = find_source(Variant(repo=place, ref=ref), cache)
            assert (source.commit, commit[:12] in source.label) == (commit, True)
        for ref in ("no-such-branch", "--upload-pack=x"):
            with pytest.raises(InputError, match=ref):
                find_source(Variant(repo=place, ref=ref), cache)
    assert len(list((cache / "sources").iterdir())) == 1
    assert (source.package / "__init__.py").read_text() == "fast = True\n"
    remote = Variant(repo=repo.path.as_uri(), ref="feature")
    repo.path.rename(tmp_path / "offline")
    assert find_source(remote, cache).commit == commit


def test_a_working_tree_is_compared_as_it_stands_and_never_touched(lab, repo):
    assert compare(lab, repo.path, "main", "WORKTREE") == 2
    assert "hold the same code" in lab.output
    (repo.path / "sdm" / "untracked.py").write_text("new = 1\n")

    def everything():
        return disk.files_sha256(repo.path, [p for p in repo.path.rglob("*") if p.is_file()])

    before = everything()
    assert compare(lab, repo.path, "main", "WORKTREE", "variants.head.graph=full") == 0
    assert everything() == before
    assert f"main at {git(repo.path, 'rev-parse', 'main')[:12]}" in lab.stdout
    assert "working tree" in lab.stdout
    (repo.path / "sdm" / "untracked.py").write_text("new = 2\n")
    assert compare(lab, repo.path, "main", "WORKTREE", "variants.head.graph=full") == 2
    assert "variants.head.source.code_sha256" in lab.output


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"sdm/__init__.py": "def (:\n"}, "does not import (SyntaxError"),
        ({"sdm/__init__.py": "import absent_package\n"}, "No module named 'absent_package'"),
        (
            {"pyproject.toml": Repository.PROJECT + 'dependencies = ["absent-package"]\n'},
            "needs absent-package",
        ),
        (
            {"sdm/__init__.py": "__file__ = '/elsewhere/sdm/__init__.py'\n"},
            "imported /elsewhere/sdm",
        ),
    ],
)
def test_a_broken_branch_is_an_error_before_any_timing(lab, repo, files, message):
    repo.branch("broken", files)
    assert compare(lab, repo.path, "broken", "broken", "candidates=[]") == 2
    assert (message in lab.output, "broken at" in lab.output) == (True, True)
    assert lab.journal("begin") == []


def test_a_token_in_a_url_is_not_recorded():
    assert without_credentials("https://me:secret@example.org/x.git") == "https://example.org/x.git"
