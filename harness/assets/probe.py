"""What an interpreter has installed. Any Python may run this file, so it imports no harness."""

import contextlib
import importlib.metadata
import importlib.util
import json
import platform
import site
import sys
from typing import Any


def describe() -> dict[str, Any]:
    found = reversed(list(importlib.metadata.distributions()))  # The first on the path wins.
    about = (each.metadata for each in found)
    return {
        "version": platform.python_version(),
        "sites": [
            *site.getsitepackages(),
            *[site.getusersitepackages()] * bool(site.ENABLE_USER_SITE),
        ],
        "packages": {each["Name"]: each["Version"] for each in about if "Name" in each},
    }


def locate(module: str) -> str:
    """Its file, or its package's folder, without importing it. Empty if there is none."""
    with contextlib.suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(module)
        if spec and spec.origin and spec.has_location:
            return spec.origin.removesuffix("/__init__.py")
    return ""


def files_of(distribution: str) -> list[str]:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return [str(path) for path in importlib.metadata.files(distribution) or ()]
    return []


def owner_of(module: str) -> str:
    """The distribution that installed it. Empty if none did."""
    path = module.replace(".", "/")
    for each in importlib.metadata.distributions():
        lines = (each.read_text("RECORD") or "").splitlines()
        if any(line.startswith((f"{path}/__init__.py,", f"{path}.py,")) for line in lines):
            return each.metadata["Name"]
    return ""


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
