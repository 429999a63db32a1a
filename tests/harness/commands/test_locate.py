"""`harness locate`, with a change planted in one block of each real package."""

import importlib.metadata
import importlib.util
import re
import shutil

import pytest
import torch

from harness.profiling.module_probes import probe_split
from harness.profiling.probes import divergence

# Appended to a package's `__init__.py`: the second of a list of blocks gives a little more.
PLANT = """
import torch as _torch
def _plant(module, name, blocks):
    if name == {blocks!r} and {holder!r} in type(module).__name__:
        def init(*args, _own=type(module).forward, **kwargs):
            return _own(*args, **kwargs)
_call = _torch.nn.Module._call_impl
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


def tree_with_a_change(folder, distribution, module, file, old, new):
    """A project that holds the installed package, with one edit."""
    source = importlib.util.find_spec(module).submodule_search_locations[0]
    shutil.copytree(source, folder / module, ignore=shutil.ignore_patterns("__pycache__"))
    text, count = re.subn(old, new, (path := folder / module / file).read_text(), count=1)
    assert count
    path.write_text(text)
    version = importlib.metadata.version(distribution)
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "{distribution}"\nversion = "{version}"\n'
    )
    return folder
