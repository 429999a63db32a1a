"""The interpreter that a variant runs in: the harness's, the user's, or one with requirements."""

import functools
import hashlib
import importlib.metadata
import json
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from harness import disk
from harness.assets import pip, probe, resolution
from harness.errors import InputError, redact, tell
from harness.processes import child_environment, last_line
from harness.schema import Variant
from harness.store.experiment import EnvironmentRecord

# What a worker imports before any engine.
_WORKER_NEEDS = ("annotated-types", "numpy", "tqdm")
_LIMIT_S = 120


@dataclass(frozen=True)
class Environment:
    python: str = sys.executable
    requirements: tuple[str, ...] = ()
    """The names of the distributions that were asked for."""
    direct_sha256: str | None = None

    @property
    def is_own(self) -> bool:
        return self.python == sys.executable

    @functools.cached_property
    def _described(self) -> dict[str, Any]:
        return _described_here(*sys.path) if self.is_own else self.ask(probe.describe)

    @property
    def version(self) -> str:
        return platform.python_version() if self.is_own else self._described["version"]

    @property
    def sites(self) -> list[str]:
        return self._described["sites"]

    @functools.cached_property
    def packages(self) -> dict[str, str]:
        return {canonicalize_name(n): v for n, v in sorted(self._described["packages"].items())}

    @property
    def key(self) -> str:
        """Names what is built for it. A compiled extension fits no other."""
        return _name(self.version, sys.platform, self.packages, self.direct_sha256)[:8]

    def installed(self, distribution: str) -> str | None:
        if not self.is_own:
            return self.packages.get(canonicalize_name(distribution))
        try:
            return importlib.metadata.version(distribution)  # Far quicker than listing all.
        except importlib.metadata.PackageNotFoundError:
            return None

    def record(self) -> EnvironmentRecord | None:
        if self.is_own:
            return None
        own, usual = ({"Python": each.version} | each.packages for each in (self, Environment()))
        others = [name for name, version in own.items() if usual.get(name) != version]
        names = [name for name in (*self.requirements, *others) if name in own]
        return EnvironmentRecord(
            {n: own[n] for n in names},
            {n: usual[n] for n in names if n in usual},
            self.direct_sha256,
        )

    def locate(self, module: str) -> Path | None:
        found = self.ask(probe.locate, module)
        return Path(found).resolve() if found else None

    def install_command(self, *requirements: str) -> str:
        return shlex.join([self.python, "-m", "pip", "install", *requirements])

    def ask(self, function: Callable[..., Any], *arguments: str) -> Any:
        """Calls one of `probe`'s functions in this interpreter."""
        if self.is_own:
            return function(*arguments)
        answer = _run(self.python, "-P", probe.__file__, function.__name__, *arguments)
        try:
            return json.loads(last_line(answer))
        except ValueError:
            raise InputError(f"{self.python} is no Python. Give an interpreter's path.") from None


def find_environment(variant: Variant, cache: Path, build: bool = True) -> Environment | None:
    """None, without `build`, for one that is yet to be built."""
    base = _given(variant.python) if variant.python else Environment()
    if not variant.requirements:
        return base
    what = f"an environment with {', '.join(redact(variant.requirements))}"
    spelled = cache / "environments" / f"{_name(sorted(variant.requirements), base.key)}.json"
    found = resolution.of(variant.requirements, base.python, spelled, what, online=build)
    if found is None:
        return None
    folder = cache / "environments" / _name(found.contents, base.python, base.key)
    if not folder.exists():
        if not build:
            return None
        tell(f"Building {what}.")
        with disk.new_folder(folder) as target:
            pip.install(what, _layer_over(base, target), *variant.requirements)
    direct = _name(found.direct) if found.direct else None
    return Environment(str(folder / "bin" / "python"), tuple(found.asked), direct)


@functools.cache
def _described_here(*path: str) -> dict[str, Any]:
    return probe.describe()


def _name(*made_of: object) -> str:
    return hashlib.sha256(repr(made_of).encode()).hexdigest()[:16]


def _given(python: str) -> Environment:
    # Not resolved: a link's own place says which virtual environment it opens.
    if (path := shutil.which(Path(python).expanduser())) is None:
        raise InputError(f"python={python}: there is no such program. Give an interpreter's path.")
    found = Environment(str(Path(path).absolute()))
    if lacking := [name for name in _WORKER_NEEDS if name not in found.packages]:
        raise InputError(
            f"python={python} lacks what a worker needs. "
            f"Install it: {found.install_command(*lacking, 'tabarena')}"
        )
    return found


def _layer_over(base: Environment, folder: Path) -> str:
    """A virtual environment that sees `base`'s packages, so pip adds only what must differ."""
    _run(base.python, "-m", "venv", "--without-pip", str(folder))
    (site,) = folder.glob("lib/python*/site-packages")
    lines = (f"import site; site.addsitedir({each!r})\n" for each in base.sites)
    (site / "base.pth").write_text("".join(lines), encoding="utf-8")
    return str(folder / "bin" / "python")


def _run(python: str, *arguments: str) -> str:
    try:
        done = subprocess.run(
            [python, *arguments],
            capture_output=True,
            text=True,
            errors="replace",
            stdin=subprocess.DEVNULL,
            env=child_environment(),
            timeout=_LIMIT_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"{python} does not run: {error}. Give another python=.") from None
    if done.returncode:
        raise InputError(f"{python} failed: {last_line(done.stderr)}. It must be 3.11 or later.")
    return done.stdout
