"""What counts as the same, in every command."""

import pytest

from harness.assets.environments import find_environment
from harness.assets.git import Mirror, git
from harness.errors import InputError
from harness.schema import Variant
from harness.store.fingerprint import field_differences

pytestmark = pytest.mark.usefixtures("quick_builds")
CODE = "sdm/__init__.py"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"a": 1}, {"a": 1.0}),
        ({"a": [1]}, {"a": [True]}),
        ({"a": None}, {}),
        ({"a": {"label": 1}}, {"a": {"label": 2}}),
    ],
)
def test_parameters_differ_by_type_and_at_any_depth(old, new):
    assert len([*field_differences("model", {"params": old}, {"params": new})]) == 1
    assert not any(field_differences("model", {"params": old}, {"params": old}))


def test_a_sweep_tells_1_from_1_0(lab):
    assert lab.run("--multirun", "candidates=[]", "model.params.share=1,1.0") == 0
    assert not next(iter(lab.summary()["comparisons"].values()))["must_match"]


@pytest.mark.parametrize("named", ["checkpoint/weights", "checkpoint"])
def test_a_file_that_a_parameter_names_counts_by_its_content(lab, named):
    (weights := lab.folder / "checkpoint" / "weights").parent.mkdir()
    weights.write_text("1")
    keys = "candidates=[]", f"model.params.path={lab.folder / named}"
    assert lab.run(*keys, "datasets=[a]") == 0
    weights.write_text("2")
    assert lab.run(*keys) == 2
    assert f"files_sha256.{lab.folder / named}" in lab.output


def test_a_second_package_is_part_of_the_code(lab, repo):
    (repo.path / "kernels").mkdir()
    project = repo.PROJECT.replace('["sdm"]', '["sdm", "kernels"]')
    repo.commit({"pyproject.toml": project, "kernels/__init__.py": "A = 1"})
    repo.commit({"kernels/__init__.py": "A = 2"})
    assert lab.on_refs("compare", repo.path, "main~", "main", "pass_same_code=true") == 0
    assert lab.report().startswith("## Passed")


def test_a_requirement_counts_by_what_it_resolves_to_now(lab, repo):
    variant = Variant(requirements=[f"structured-data-models @ {repo.path.as_uri()}"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIP_NO_BUILD_ISOLATION", "0")  # To pip, this 0 turns it off.
        before = find_environment(variant, lab.cache)
        (repo.path / CODE).write_text("A = 1")
        after = find_environment(variant, lab.cache)
    assert (after.locate("sdm") / "__init__.py").read_text() == "A = 1"
    assert before.record() != after.record()


def test_parts_with_other_gates_are_not_merged(lab):
    lab.run("datasets=[a]", "gates.tolerance=0.5", f"out={lab.folder / 'one'}")
    lab.run("datasets=[b]")
    assert lab.harness("merge", lab.folder / "one", lab.out, "--out", lab.folder / "whole") == 2
    assert "gates.tolerance: 0.5 against 0.0" in lab.output


@pytest.mark.parametrize("remote", [False, True])
def test_a_tag_and_a_branch_of_one_name_are_refused_once_they_part(lab, repo, remote):
    mirror = Mirror(repo.path.as_uri() if remote else str(repo.path), lab.cache)
    git(repo.path, "tag", "-am", "old", "main")
    first = mirror.resolve("main")
    second = repo.commit({CODE: "A = 1"})
    with pytest.raises(InputError, match=r"ambiguous.*refs/heads/main or refs/tags/main"):
        mirror.resolve("main~")
    assert [mirror.resolve(f"refs/{each}/main") for each in ("tags", "heads")] == [first, second]


def test_a_remote_that_is_out_of_reach_is_in_the_report_and_never_skips(lab, repo):
    repo.commit({CODE: "A = 1"})
    url = repo.path.as_uri()
    assert lab.on_refs("compare", url, "main~", "main", f"out={lab.folder / 'first'}") == 0
    repo.path.rename(lab.folder / "elsewhere")
    assert lab.on_refs("compare", url, "main", "main", "pass_same_code=true") == 2
    assert lab.on_refs("compare", url, "main~", "main") == 0
    assert "head's remote could not be reached" in lab.report()
