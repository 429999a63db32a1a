"""Any package's branches, a variant's own dependencies and interpreter, and random models."""

import shutil
import sys
import zipfile

import pytest

from tests.harness.repositories import Repository

SETUP = """
from setuptools import Extension, setup
setup(name="my-forest", version="1.0", packages=["forest"],
      ext_modules=[Extension("forest.native", ["native.c"])])
"""
NATIVE = """
#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native"};
PyMODINIT_FUNC PyInit_native(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "SHIFT", %d);
    return module;
}
"""


def wheel(folder, name, version, code):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{name}/__init__.py", code)
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", f"{name}/__init__.py,,\n")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.slow
def test_a_change_to_a_compiled_extension_is_built_and_caught(lab):
    repo = Repository(lab.folder / "repo")
    (repo.path / "sdm").rename(repo.path / "forest")
    files = {"setup.py": SETUP, "forest/__init__.py": "from .native import SHIFT\n"}
    files["pyproject.toml"] = '[build-system]\nrequires = ["setuptools"]\n'
    files["pyproject.toml"] += 'build-backend = "setuptools.build_meta"\n'
    repo.commit(files | {"native.c": NATIVE % 0})
    repo.branch("shifted", {"native.c": NATIVE % 1})
    forest = "model.package=my-forest", "datasets=[a]"
    assert lab.on_refs("compare", repo.path, "main", "shifted", *forest) == 1
    assert lab.summary()["comparisons"]["head"]["differences"][0]["max_abs"] == pytest.approx(1)


@pytest.mark.slow
def test_a_variant_gets_its_own_requirements_built_once(lab, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(lab.folder))
    wheel(lab.folder, "forest", "1.0", "from helper import SLOWDOWN\n")
    wheel(lab.folder, "helper", "1.0", "SLOWDOWN = 1\n")
    wheel(lab.folder, "helper", "2.0", "SLOWDOWN = 2\n")
    variants = [
        f"+variants.{name}.{setting}"
        for name, version in {"old": 1, "new": 2}.items()
        for setting in ("release=1.0", f"requirements=[helper=={version}.0]")
    ]
    upgrade = *variants, "model.package=forest", "baseline=old", "candidates=[new]"
    assert lab.run(*upgrade, "datasets=[a]") == 0
    assert lab.stdout.startswith("## Slower: identical predictions; 0.50x as fast")
    assert ("helper 1.0" in lab.stdout, "helper 2.0" in lab.stdout) == (True, True)
    assert lab.run(*upgrade) == 0
    assert "Building" not in lab.output
    assert lab.run(*upgrade, "++variants.new.requirements=[helper==3.0]") == 2
    assert "helper==3.0" in lab.output


def test_a_variant_runs_in_the_interpreter_that_it_names(lab):
    other = lab.folder / "other python"
    other.write_text(f'#!/bin/sh\nMY_VARIABLE=other exec "{sys.executable}" "$@"\n')
    other.chmod(0o755)
    assert lab.run(f"variants.graph.python={other}", "datasets=[a]") == 0
    seen = {entry["variant"]: entry["env"]["MY_VARIABLE"] for entry in lab.journal("start")}
    assert seen == {"eager": None, "graph": "other"}
    assert lab.run(f"variants.graph.python={other}s") == 2
    assert "there is no such program" in lab.output


@pytest.mark.parametrize(
    ("change", "status", "heading"),
    [
        ("", 0, "## Passed: not deterministic, no clear loss of accuracy"),
        ("ERROR = 0.9", 1, "## FAILED: less accurate"),
    ],
)
@pytest.mark.slow
def test_a_random_model_is_judged_by_accuracy(lab, change, status, heading):
    repo = Repository(lab.folder / "repo")
    repo.commit({"sdm/__init__.py": "NOISE = 1\n"})
    repo.branch("topic", {"sdm/__init__.py": f"NOISE = 1  # A comment.\n{change}\n"})
    assert lab.on_refs("compare", repo.path, "main", "topic", "model.weights=own") == status
    assert lab.stdout.startswith(heading)
    assert "base differs from itself" in lab.stdout
