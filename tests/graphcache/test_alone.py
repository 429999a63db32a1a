"""graphcache as those meet it who never install the harness."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.conftest import ROOT

USE = """
import importlib.metadata, importlib.util, torch, graphcache
from graphcache.host import HostBackend
assert not any(map(importlib.util.find_spec, ("harness", "pandas", "sdm")))
model = torch.nn.Linear(2, 2)
cache = graphcache.GraphCache(model, guarded=True, policy=graphcache.Trial(), backend=HostBackend())
with torch.inference_mode():
    assert all(torch.equal(model(x), cache.__wrapped__(x)) for x in map(torch.randn, [2] * 5))
print(graphcache.__file__, importlib.metadata.requires("graphcache"), cache.stats()[0].replays > 0)
"""


def link_with_its_needs(name, site):
    distribution = importlib.metadata.distribution(name)
    for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
        if not (site / top).exists():
            (site / top).symlink_to(distribution.locate_file(top))
    for need in map(Requirement, distribution.requires or ()):
        if not need.marker or need.marker.evaluate({"extra": ""}):
            link_with_its_needs(need.name, site)


@pytest.mark.parametrize("by_git", [False, True])
@pytest.mark.slow
def test_it_installs_and_runs_with_torch_alone(tmp_path, by_git):
    site, source = tmp_path / "site", str(ROOT / "graphcache")
    if by_git:
        shutil.copytree(source, tmp_path / "clone" / "graphcache")
        for command in ("init -q", "add .", "-c user.name=x -c user.email=x@x commit -qm x"):
            subprocess.run(["git", *command.split()], cwd=tmp_path / "clone", check=True)
        source = f"git+{(tmp_path / 'clone').as_uri()}#subdirectory=graphcache"
    options = "-q", "--no-deps", "--no-build-isolation", "--no-compile", "--target", site
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    assert {path.name for path in site.iterdir()} == {"graphcache", "graphcache-0.1.0.dist-info"}
    link_with_its_needs("torch", site)
    alone = os.environ | {"PYTHONPATH": str(site)}
    command = [sys.executable, "-S", "-W", "ignore", "-c", USE]
    output = subprocess.check_output(command, cwd=site, env=alone, text=True)
    assert output == f"{site}/graphcache/__init__.py ['torch<2.17,>=2.11'] True\n"


@pytest.mark.slow
def test_the_example_on_a_pretrained_model():
    hub = Path(os.environ.get("HARNESS_TEST_HUB", "absent"))
    if not (hub / ".ready").exists():
        pytest.skip("`make test` fetches the model, where the Hugging Face hub answers")
    command = [sys.executable, ROOT / "benchmarks" / "embed_sentences.py"]
    output = subprocess.check_output(command, env=os.environ | {"HF_HUB_CACHE": hub}, text=True)
    assert "Identical: True" in output
    assert int(re.search(r"(\d+) of 60 calls replayed", output)[1]) >= 1
    related, unrelated = map(float, re.findall(r"([\d.]+) alike", output))
    assert related > unrelated + 0.2
