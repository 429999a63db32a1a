"""The kernels' logic in Triton's interpreter, and their compilation for three cards."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT

SOURCES = "".join(map(type(ROOT).read_text, (ROOT / "harness/acceleration/kernels").glob("*.py")))
KERNELS = set(re.findall(r"launch\(\s+(\w+), ", SOURCES)) - {"kernel"}
HOPPER_ALONE = {"fused_projection", "fused_finish", "fused_query_attention"}
SHARED_BYTES = {80: 166_912, 90: 232_448, 120: 101_376}


def output_of(module, *arguments, **environment):
    command = [sys.executable, "-m", f"tests.harness.acceleration.{module}", *arguments]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | environment))


@pytest.mark.slow
def test_each_kernel_computes_its_formula():
    errors = output_of("interpreted", TRITON_INTERPRET="1")
    assert errors.keys() == KERNELS
    # Half precision rounds by 0.05%, and the largest values are some ten times the typical one.
    assert {name: each for name, each in errors.items() if not all(x < 0.02 for x in each)} == {}


@pytest.mark.parametrize("architecture", SHARED_BYTES)
@pytest.mark.slow
def test_each_kernel_compiles_and_fits_where_it_is_used(architecture):
    needs = output_of("compiled", str(architecture))
    assert needs.keys() == KERNELS
    used = KERNELS if architecture == 90 else KERNELS - HOPPER_ALONE
    assert {name for name in used if needs[name] > SHARED_BYTES[architecture]} == set()
