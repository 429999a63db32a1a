"""Hashes the code of a model that is no part of the harness."""

import ast
import contextlib
import functools
import hashlib
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness import disk
from harness.assets.environments import Environment

_OURS = ("harness", "graphcache")


def outside_sha256(
    modules: Iterable[str], environment: Environment, package: str, importer: Path | None = None
) -> str | None:
    """Of these modules, and of the loose code that they or a loose `importer` import.

    `package` has a hash of its own.
    """
    named = {module.partition(".")[0] for module in modules}
    waiting, seen, hashes = list(named), {*_OURS, package, *sys.stdlib_module_names}, {}
    if importer and not _is_installed(importer):
        waiting += imports(importer)
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        for path in _places(name, modules, environment):
            is_installed = _is_installed(path)
            if name in named or not is_installed:
                hashes[name, path.name] = disk.code_sha256(path)
            if not is_installed:
                waiting += imports(path)
    return hashlib.sha256(repr(sorted(hashes.items())).encode()).hexdigest() if hashes else None


def _is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _places(name: str, modules: Iterable[str], environment: Environment) -> list[Path]:
    """A folder with no `__init__.py` has no one place, so its named modules' folders count."""
    if found := environment.locate(name):
        return [found]
    inner = (".".join(m.split(".")[:2]) for m in modules if m.startswith(f"{name}."))
    paths = filter(None, map(environment.locate, inner))
    return [path if path.is_dir() else path.parent for path in paths]


def imports(code: Path) -> Iterator[str]:
    """The outermost names that a file, or a folder's files, import."""
    for file in [code] if code.is_file() else code.rglob("*.py"):
        yield from _imported_by(file.read_bytes())


@functools.lru_cache(maxsize=1024)  # Variants mostly share their code, and parsing is slow.
def _imported_by(source: bytes) -> tuple[str, ...]:
    modules: list[str] = []
    with contextlib.suppress(SyntaxError, ValueError):  # Its worker will say so.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                modules += [each.name for each in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                modules.append(node.module)
    return tuple(module.partition(".")[0] for module in modules)
