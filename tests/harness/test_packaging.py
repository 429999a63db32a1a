import os
import re
import subprocess
import sys
import tomllib

from packaging.requirements import Requirement

from harness.assets.git import commit_of
from tests.conftest import ROOT


def test_a_wheel_carries_its_configs_its_page_and_its_commit(tmp_path):
    install = [
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        "site",
    ]
    subprocess.run([sys.executable, *install, ROOT], cwd=tmp_path, check=True)
    code = (
        "import harness.cli as c; print(c.__file__)\n"
        "c.main(['run', 'suite=demo', 'dry_run=true'])\n"
        "from harness.running.provenance import new_launch; print(new_launch().harness_commit)"
    )
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True
    )
    assert output.startswith(str(tmp_path / "site"))
    assert "4 datasets, 12 splits" in output
    assert (tmp_path / "site" / "harness" / "reporting" / "page.html").is_file()
    if (ROOT / ".git").exists():
        assert commit_of(ROOT, "HEAD") in output


def test_the_lock_file_pins_every_dependency_within_its_range_and_names_no_address():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+( ;[^:/]*)?", line)] == []
    pins = [Requirement(line) for line in lines]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (project["optional-dependencies"][name] for name in ("dev", "tabicl", "tabpfn"))
    needs = map(Requirement, sum(extras, project["dependencies"]))
    for need in (each for each in needs if each.name != project["name"]):
        versions = [next(iter(pin.specifier)).version for pin in pins if pin.name == need.name]
        assert versions and all(version in need.specifier for version in versions), need
