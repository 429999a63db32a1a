"""What may import what, and the names that releases have promised."""

import ast
import re
import sys

import pytest

from tests.conftest import ROOT


def module_of(file):
    return ".".join(file.relative_to(ROOT).with_suffix("").parts)


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)


def is_in(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


IMPORTS = {
    module_of(file): set(imported_by(file))
    for folder in ("harness", "graphcache")
    for file in (ROOT / folder).rglob("*.py")
}


def test_a_folder_imports_only_those_of_lower_layers():
    """The layers are those of the manual's table, so that the two cannot part."""
    rows = re.findall(r"(?m)^\| (\d+) \| `(\w+)", (ROOT / "docs/architecture.md").read_text())
    layers = {name: int(layer) for layer, name in rows}
    upward = [
        (module, name)
        for module, names in IMPORTS.items()
        if module.startswith("harness.") and not module.startswith("harness.__")
        for name in names
        if name.startswith("harness.") and (own := module.split(".")[1]) != name.split(".")[1]
        if layers[name.split(".")[1]] >= layers[own]
    ]
    assert (upward, len(layers) > 15) == ([], True)


@pytest.mark.parametrize(
    ("package", "others"),
    [
        ("graphcache", ["torch"]),
        ("harness.acceleration", ["torch", "triton", "graphcache", "sdm", "pyarrow"]),
    ],
)
def test_the_libraries_stand_alone(package, others):
    allowed = [package, *others, *sys.stdlib_module_names]
    found = {name for module in IMPORTS if is_in(module, [package]) for name in IMPORTS[module]}
    assert {name for name in found if not is_in(name, allowed)} == set()


def test_generic_code_names_no_model():
    # The first format had one model, so its migration must name it.
    homes = ("models", "acceleration", "upstream.sdm", "store.migration")
    naming = [
        module_of(file)
        for file in (ROOT / "harness").rglob("*.py")
        if re.search(r"(?i)\bsdm|kumo|tabiclv2|structured.data", file.read_text())
    ]
    assert [name for name in naming if not is_in(name.removeprefix("harness."), homes)] == []
