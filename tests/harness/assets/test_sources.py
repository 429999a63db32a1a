"""Finding and building sources. test_end_to_end.py runs real ones."""

import shutil
import subprocess
import sys

import pytest

from harness import disk
from harness.assets.git import git
from harness.assets.sources import Sources
from harness.config.compose import compose
from harness.errors import InputError
from harness.models.sdm import PACKAGE
from harness.schema import Variant
from tests.harness.repositories import Repository


def find_source(variant, cache):
    return Sources(PACKAGE, cache).find(variant)


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path / "my repo")


def compare(lab, repo, base, head, *overrides):
    return lab.on_refs("compare", repo, base, head, "datasets=[a]", *overrides)


def test_every_kind_of_ref_names_its_commit_and_shares_one_build(repo, tmp_path):
    commit = repo.branch("feature", {"sdm/__init__.py": "fast = True\n"})
    git(repo.path, "tag", "-a", "v1", "-m", "v1", commit)
    git(repo.path, "update-ref", "refs/pull/994/head", commit)
    cache = tmp_path / "cache"
    for place in (repo.path.as_uri(), str(repo.path)):
        for ref in ("feature", "v1", commit, commit[:8], "refs/pull/994/head"):
            source = find_source(Variant(repo=place, ref=ref), cache)
            assert (source.commit, commit[:12] in source.label) == (commit, True)
        for ref, said in {"absent": "Unknown ref 'absent'", "--upload-pack=x": "is no ref"}.items():
            with pytest.raises(InputError, match=said):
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
    error = lab.output.partition("error: ")[2]
    assert (message in error, "broken at" in error) == (True, True)
    assert lab.journal("begin") == []


def built(repo, ref, cache):
    variant = Variant(tree=str(repo)) if ref == "WORKTREE" else Variant(repo=str(repo), ref=ref)
    return find_source(variant, cache).package


def test_an_ancestor_of_a_remote_ref(repo, tmp_path):
    first = git(repo.path, "rev-parse", "main")
    repo.commit({"sdm/__init__.py": "second = True\n"})
    for ref in ("main~1", "main^"):
        config = compose([f"+variants.v.repo={repo.path.as_uri()}", f"+variants.v.ref={ref}"])
        assert find_source(config.variants["v"], tmp_path).commit == first
    with pytest.raises(InputError, match="no such ancestor"):
        built(repo.path.as_uri(), "main~5", tmp_path)


def test_a_submodule_is_built_in_or_named(repo, tmp_path):
    kernels = Repository(tmp_path / "kernels")
    kernels.commit({"block.py": "32"})
    git(repo.path, "-c", "protocol.file.allow=always", "submodule", "add", "../kernels", "sdm/k")
    repo.commit({})
    assert (built(repo.path.as_uri(), "main", tmp_path / "1") / "k/block.py").read_text() == "32"
    git(tmp_path, "clone", "-q", str(repo.path), "bare of it")
    kernels.path.rename(tmp_path / "gone")
    for ref in ("main", "WORKTREE"):
        assert (built(repo.path, ref, tmp_path / "2") / "k/block.py").read_text() == "32"
        with pytest.raises(InputError, match="submodule sdm/k cannot be had"):
            built(tmp_path / "bare of it", ref, tmp_path / "3")


def test_a_package_in_a_subfolder_that_takes_its_version_from_git(repo, tmp_path):
    (repo.path / "python").mkdir()
    git(repo.path, "mv", "sdm", "pyproject.toml", "python")
    hook = (
        "from hatchling.builders.hooks.plugin.interface import BuildHookInterface\nimport os\n"
        "class Hook(BuildHookInterface):\n    def initialize(self, *_):\n"
        "        assert not os.system('git describe --tags > sdm/version.txt')\n"
    )
    project = Repository.PROJECT + "[tool.hatch.build.hooks.custom]\n"
    repo.commit({"python/hatch_build.py": hook, "python/pyproject.toml": project})
    git(repo.path, "tag", "v0.3.0")
    url = f"{repo.path.as_uri()}#subdirectory=python"
    for index, place in enumerate([(repo.path / "python", "WORKTREE"), (url, "main")]):
        assert (built(*place, tmp_path / str(index)) / "version.txt").read_text() == "v0.3.0\n"
    with pytest.raises(InputError, match=r"no pyproject\.toml"):
        built(repo.path, "main", tmp_path)


def test_a_build_whose_plug_in_is_missing_is_not_made_without_it(repo, tmp_path):
    project = Repository.PROJECT.replace('"hatchling"]', '"hatchling", "absent-plug-in"]')
    repo.commit({"pyproject.toml": project})
    with pytest.raises(InputError, match="Cannot build"):
        built(repo.path, "main", tmp_path)


def test_a_partial_clone_is_completed_apart_or_named(repo, tmp_path):
    for name in ("one", "two"):
        repo.branch(name, {"sdm/__init__.py": f"{name} = True\n"})
    git(repo.path, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", "--filter=blob:none", repo.path.as_uri(), "partial")
    before = sorted((clone := tmp_path / "partial").rglob("*"))
    assert (built(clone, "one", tmp_path / "1") / "__init__.py").read_text() == "one = True\n"
    assert sorted(clone.rglob("*")) == before
    repo.path.rename(tmp_path / "offline")
    with pytest.raises(InputError, match="partial clone"):
        built(clone, "two", tmp_path / "1")


def test_a_build_holds_large_files_and_never_their_pointers(repo, tmp_path):
    if not shutil.which("git-lfs"):
        pytest.skip("git-lfs is not installed")
    git(repo.path, "lfs", "install", "--local")
    git(repo.path, "lfs", "track", "*.json")
    repo.commit({"sdm/blocks.json": "[64]"})
    assert (built(repo.path, "main", tmp_path / "1") / "blocks.json").read_text() == "[64]"


def test_a_large_file_that_cannot_be_had_is_named(repo, tmp_path):
    repo.commit({"sdm/blocks.json": "version https://git-lfs.github.com/spec/v1\noid sha256:0\n"})
    with pytest.raises(InputError, match=r"sdm/blocks\.json is a Git LFS pointer"):
        built(repo.path, "main", tmp_path)


def test_a_data_file_is_part_of_the_stored_hash(repo, tmp_path):
    repo.branch("tuned", {"sdm/blocks.json": "[64]"})
    main, tuned = (
        find_source(Variant(repo=str(repo.path), ref=ref), tmp_path) for ref in ("main", "tuned")
    )
    assert main.code_sha256 != tuned.code_sha256


def test_the_next_build_clears_what_a_killed_one_left_but_not_a_live_one(tmp_path):
    code = (
        "import os, sys, pathlib; from harness import disk\n"
        "with disk.new_folder(pathlib.Path(sys.argv[1])): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "killed"], check=True)
    (left,) = tmp_path.glob(".*.partial")
    with disk.new_folder(tmp_path / "live") as live, disk.new_folder(tmp_path / "next"):
        assert (left.exists(), live.exists()) == (False, True)
    assert list(tmp_path.glob(".*.partial")) == []
