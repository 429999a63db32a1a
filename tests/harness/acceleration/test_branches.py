"""`accelerate` on branches of structured-data-models: it keeps the bits, and loses what changed."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sdm

from harness.acceleration.upstream.misfit import Part
from tests.conftest import ROOT

ALL, NO_BLOCKS, NO_CELLS, NO_ROW_BLOCKS = 9, 1, 8, 7
REPLAYS = {"call", "recipe fit", "cached predict", "network fit (regression)"}
BLOCK, ATTENTION = "models/kumo/tabular/block.py", "nn/attention.py"
KERNEL = "_kernels/triton/rms_norm_cast.py"
RESIDUAL = "        tmp = torch.add(attn_out, query, out=out)\n"


class Branch:
    def __init__(self, folder):
        self.package = folder / "sdm"
        shutil.copytree(Path(sdm.__file__).parent, self.package)

    def edit(self, file, old, new):
        source = (self.package / file).read_text()
        assert old in source
        (self.package / file).write_text(source.replace(old, new))

    def rename(self, old, new):
        files = [file for file in self.package.rglob("*.py") if old in file.read_text()]
        assert files
        for file in files:
            file.write_text(re.sub(rf"\b{re.escape(old)}\b", new, file.read_text()))

    def run(self, device, whole=False):
        path = [str(self.package.parent), str(ROOT), os.environ.get("PYTHONPATH", "")]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(path),
            "CUDA_VISIBLE_DEVICES": "0",
        }
        command = [
            sys.executable,
            "-m",
            "tests.harness.acceleration.on_a_branch",
            device,
            str(whole),
        ]
        found = json.loads(subprocess.check_output(command, env=environment))
        assert len(set(found["warnings"])) == len(found["warnings"])
        assert all("made for structured-data-models 0.4.0" in each for each in found["warnings"])
        assert all(
            any(why in each for each in found["warnings"]) for why in found["left_out"].values()
        )
        return found


@pytest.fixture
def branch(tmp_path):
    return Branch(tmp_path)


@pytest.fixture(scope="module")
def released(device, tmp_path_factory):
    return Branch(tmp_path_factory.mktemp("release")).run(device)


@pytest.mark.slow
def test_moves_renames_comments_and_new_defaults_cost_nothing(device, branch, released):
    (branch.package / "nn/rope.py").rename(branch.package / "nn/rotary.py")
    branch.rename("sdm.nn.rope", "sdm.nn.rotary")
    for name in ("_forward", "_residual", "_RoPERMSNorm", "_load_input", "_category_lookup"):
        branch.rename(name, f"{name}_renamed")
    branch.rename("KumoTabularTransformerBlock", "Layer")
    branch.edit(KERNEL, "import triton\n", "import triton  # A comment.\n\n\n")
    branch.edit("nn/rms_norm.py", "Embedding | None = None", "Embedding | None = None, gain=1")
    branch.edit(
        "nn/rms_norm.py",
        "            eps = ",
        "            x = x if gain == 1 else x * gain\n            eps = ",
    )
    found = branch.run(device, whole=True)
    assert (found["fused"], found["warnings"]) == ([ALL, ALL], [])
    assert found["predictions"] == released["predictions"]
    assert set(found["replayed"]) >= REPLAYS


@pytest.mark.slow
def test_a_private_name_that_is_gone_costs_its_own_part_alone(device, branch):
    for name in ("_cache", "_optimize_lambdas", "_fit_columns"):
        branch.rename(name, f"{name}_renamed")
    found = branch.run(device, whole=True)
    lost = {Part.PREDICT, Part.SEARCH, Part.TEXT} | (
        {Part.ALIGNMENT} if device == "cuda" else set()
    )
    assert found["fused"] == [ALL, ALL]
    assert lost == set(found["left_out"]) & set(Part)
    assert set(found["replayed"]) >= {"recipe fit", "network fit (regression)"}


def at_middling_sizes(statement):
    return f"        if 30 < query.size(-2) < 99:\n            {statement}\n{RESIDUAL}"


# The file and its edit, how many modules stay fused on the small and the larger table, and
# whether the edit is in code that only a GPU runs.
CHANGES = {
    "the block": (BLOCK, "GELU(),", "torch.nn.SiLU(),", [NO_BLOCKS] * 2, False),
    "the norm": ("nn/rms_norm.py", "self.weight, eps,", "self.weight, 1.0,", [NO_BLOCKS] * 2, True),
    "the norm's kernel": (KERNEL, "channels + eps)", "channels + 1.0)", [NO_BLOCKS] * 2, True),
    "the rotary embedding": (
        "nn/rms_norm.py", "freq.sin().to(", "freq.sin().neg().to(", [NO_ROW_BLOCKS] * 2, True,
    ),
    "the attention": ("_kernels/sdpa.py", "scale=scale,", "scale=0.01,", [NO_BLOCKS] * 2, False),
    "the cells": (
        "models/tabfm/cell_embedding.py", "out += bias", "out -= bias", [NO_CELLS] * 2, False,
    ),
}  # fmt: skip


SLOW = ("the norm", "the norm's kernel", "the cells")


@pytest.mark.parametrize(
    "name", [pytest.param(each, marks=[pytest.mark.slow] * (each in SLOW)) for each in CHANGES]
)
@pytest.mark.slow
def test_a_change_to_the_arithmetic_shows_in_the_predictions(device, name, branch, released):
    *edit, fused, needs_a_gpu = CHANGES[name]
    branch.edit(*edit)
    found = branch.run(device)
    assert found["fused"] == fused
    assert any("computes something else" in each for each in found["warnings"])
    if device == "cuda" or not needs_a_gpu:
        assert found["predictions"][0] != released["predictions"][0]


@pytest.mark.slow
def test_a_change_at_some_sizes_alone_shows_at_those(device, branch, released):
    branch.edit(ATTENTION, RESIDUAL, at_middling_sizes("attn_out = attn_out * 1.5"))
    found = branch.run(device)
    # Of the larger table's blocks, two attend from its 45 rows to their columns' summaries, and
    # one from those rows to the training rows.
    assert found["fused"] == [ALL, ALL - 3]
    assert found["predictions"][0] == released["predictions"][0]
    assert found["predictions"][1] != released["predictions"][1]


@pytest.mark.slow
def test_a_recipe_that_reads_the_text_itself_is_given_the_text(branch):
    branch.edit(
        "models/kumo/tabular/recipe.py",
        "sp.ToNumerical(),",
        "lambda table: table.replace_blocks(categorical=type(table.categorical)("
        "table.categorical.code * any(len(str(c.tolist())) < 50 and 'B' in c.tolist() "
        "for c in table.categorical.categories), table.categorical.categories)), sp.ToNumerical(),",
    )
    found = branch.run("cpu", whole=True)
    assert {Part.TEXT, Part.LEVELS} <= set(found["left_out"])
    assert found["fused"] == [ALL, ALL]
