"""`harness locate`, with a change planted in one block of each real package."""

import importlib.util
import re
import shutil

import pytest
import torch

from harness.profiling.module_probes import probe_split
from harness.profiling.probes import divergence
from tests.harness import thin
from tests.harness.repositories import Repository

# By package: its distribution, a file, the class there that lists blocks, and that list.
PLACES = {
    "sdm": ("structured-data-models", "models/kumo/tabular/icl.py", "ICLBlock", "layers"),
    "tabicl": ("tabicl", "_model/encoders.py", "Encoder", "blocks"),
}
PLANT = """
_init = {kind}.__init__
def _planted(self, *args, **kwargs):
    _init(self, *args, **kwargs)
    block = self.{blocks}[1]
    def forward(self, *args, _own=type(block).forward, **kwargs):
        return _own(self, *args, **kwargs).mul_(1.001)
    block.__class__ = type(type(block).__name__, (type(block),), dict(forward=forward))
{kind}.__init__ = _planted
"""


class Engine:
    def __init__(self, between=0.0, weight=0.0):
        torch.manual_seed(0)
        self.net, self.between = Net(between), between
        self.net.blocks[2].bias.data += weight

    def run_split(self, position):
        self.net(torch.ones(3, 8))


class Net(torch.nn.Module):
    def __init__(self, between):
        super().__init__()
        self.blocks = torch.nn.ModuleList(torch.nn.Linear(8, 8) for _ in range(4))
        self.between = between

    def forward(self, x):
        for number, block in enumerate(self.blocks):
            x = block(input=x + self.between * (number == 1))
        return x


@pytest.mark.parametrize(
    ("change", "first", "caller"),
    [({}, None, None), ({"weight": 1e-3}, 2, None), ({"between": 1e-3}, 1, "Net")],
)
def test_it_tells_a_modules_own_change_from_its_callers(change, first, caller):
    found = divergence(*(probe_split(each, 0) for each in (Engine(), Engine(), Engine(**change))))
    later = [] if first is None else [*(f"Net.blocks.{n}" for n in range(first, 4)), "Net"]
    assert ([step.module for step in found.steps], found.caller) == (later, caller)
    assert found.outputs == 5 and all(0 < step.relative < 0.1 for step in found.steps)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "first"), [("sdm", "ICLBlock.layers.1"), ("tabicl", "tf_row.blocks.1")]
)
def test_it_finds_a_change_in_one_block_of_a_branch(lab, package, first):
    distribution, file, kind, blocks = PLACES[package]
    repo = Repository(lab.folder / "repo")
    shutil.rmtree(repo.path / "sdm")
    source = importlib.util.find_spec(package).submodule_search_locations[0]
    shutil.copytree(source, repo.path / package, ignore=shutil.ignore_patterns("__pycache__"))
    project = Repository.PROJECT.replace("structured-data-models", distribution)
    repo.commit({"pyproject.toml": project.replace('"sdm"', f'"{package}"')})
    text = (repo.path / package / file).read_text() + PLANT.format(kind=kind, blocks=blocks)
    repo.branch("changed", {f"{package}/{file}": text})
    model = thin.overrides(package) if package in thin.SIZES else ["model.weights=seeded"]
    words = ["suite=files", f"suite.manifest={lab.manifest}", "datasets=[a]", f"out={lab.out}"]
    words += [*model, "model.num_estimators=1", "threads=1"]
    assert lab.harness("locate", "--repo", repo.path, "main", "changed", *words) == 0
    assert re.search(rf"output differs is \S*{first}\. Its inputs are the same", lab.stdout)
    sizes = [float(each) for each in re.findall(r"\| (\d\.\de-\d+) ", lab.stdout)]
    assert sizes[0] == pytest.approx(1e-3, rel=0.05) and len(sizes) > 3
