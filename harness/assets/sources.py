"""Builds each variant's copy of structured-data-models apart, cached by commit or content."""

import functools
import importlib.metadata
import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from harness import disk
from harness.assets import checkout, git
from harness.config import Variant
from harness.errors import InputError, tell
from harness.store.records import SourceRecord

DISTRIBUTION = "structured-data-models"
PACKAGE = "sdm"
_BUILD_LIMIT_S = 1800


@dataclass(frozen=True)
class Source:
    label: str
    package: Path
    """The folder that a worker must import."""
    built: bool
    commit: str | None
    code_sha256: str

    def has_files_of(self, other: "Source") -> bool:
        """Data files count too, such as a table of kernel settings."""
        return self._content_sha256 == other._content_sha256

    @functools.cached_property
    def _content_sha256(self) -> str:
        """Without the version file, which a build writes anew for each commit."""
        skipped, package = {"__pycache__", "_version.py"}, self.package
        files = (path for path in package.rglob("*") if path.is_file())
        kept = [path for path in files if skipped.isdisjoint(path.relative_to(package).parts)]
        return disk.files_sha256(package, kept)

    def identity(self) -> SourceRecord:
        return SourceRecord(self.label, self.commit, self.code_sha256)


def find_source(variant: Variant, cache: Path, build: bool = True) -> Source | None:
    """None if the installed package is meant and absent, or without `build` if it is not built."""
    if variant.release:
        return _release(variant.release, cache, build)
    if variant.repo and variant.ref:
        return _ref(variant.repo, variant.ref, cache, build)
    if variant.tree:
        return _tree(Path(variant.tree).expanduser().resolve(), cache, build)
    spec = importlib.util.find_spec(PACKAGE)
    if spec is None or spec.origin is None:
        return None
    package = Path(spec.origin).parent.resolve()
    label = f"installed {importlib.metadata.version(DISTRIBUTION)}"
    return Source(label, package, False, None, disk.code_sha256(package))


def installed_version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def without_credentials(repo: str) -> str:
    host = urlsplit(repo).netloc
    return repo.replace(host, host.rpartition("@")[2], 1) if repo.startswith("http") else repo


def _release(release: str, cache: Path, build: bool) -> Source | None:
    try:
        version = Version(release)
    except InvalidVersion:
        raise InputError(f"release={release!r} is no version number, such as 0.2.1.") from None

    def install(target: Path) -> None:
        _pip_install(f"release {version}", target, f"{DISTRIBUTION}=={version}")

    return _cached(cache, f"release-{version}", f"release {version}", None, install, build)


def _ref(repo: str, ref: str, cache: Path, build: bool) -> Source | None:
    mirror = git.Mirror(repo, cache)
    commit = mirror.resolve(ref, online=build)
    if commit is None:
        return None
    label = f"{ref} at {commit[:12]}"

    def export(folder: Path) -> Path:
        checkout.check_out(mirror.store, commit, folder, PACKAGE)
        return folder / mirror.subfolder

    key = f"commit-{commit}-{disk.slug(mirror.subfolder.strip('/'))}"
    return _cached(cache, key, label, commit, functools.partial(_build, label, export), build)


def _tree(tree: Path, cache: Path, build: bool) -> Source | None:
    _check_project(tree, str(tree))
    files = checkout.tree_files(tree, PACKAGE)
    content, commit = disk.files_sha256(tree, files), git.commit_of(tree, "HEAD")
    label = f"working tree {content[:12]}" + (f" on {commit[:12]}" if commit else "")
    install = functools.partial(_build, label, functools.partial(checkout.copy_tree, tree, files))
    return _cached(cache, f"tree-{content}", label, commit, install, build)


def _check_project(folder: Path, label: str) -> None:
    if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise InputError(
            f"{label} has no pyproject.toml. Give the folder of {DISTRIBUTION} that holds it, "
            "or end a URL in #subdirectory=FOLDER."
        )


def _cached(
    cache: Path,
    key: str,
    label: str,
    commit: str | None,
    install: Callable[[Path], None],
    build: bool,
) -> Source | None:
    folder = cache / "sources" / key
    if not folder.exists():
        if not build:
            return None
        tell(f"Building {label}.")
        with disk.new_folder(folder) as target:
            install(target)
            if not (target / PACKAGE / "__init__.py").is_file():
                raise InputError(f"{label} holds no `{PACKAGE}` package. Is it {DISTRIBUTION}?")
            (target / "code.sha256").write_text(disk.code_sha256(target / PACKAGE))
    package = (folder / PACKAGE).resolve()
    code = disk.code_sha256(package)
    if code != (folder / "code.sha256").read_text():
        raise InputError(f"The cached build of {label} was changed. Delete {folder} to rebuild it.")
    _check_dependencies(label, folder)
    return Source(label, package, True, commit, code)


def _build(label: str, export: Callable[[Path], Path], target: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        project = export(Path(scratch, "source"))
        _check_project(project, label)
        # This way first, because it needs no network. Unchecked, a missing plug-in does nothing.
        offline = "--no-build-isolation", "--check-build-dependencies"
        try:
            _pip_install(label, target, *offline, str(project))
        except InputError:
            _pip_install(label, target, str(project))


def _pip_install(label: str, target: Path, *what: str) -> None:
    options = ["-q", "--no-deps", "--no-compile", "--disable-pip-version-check", "--no-input"]
    options += ["--timeout", "15", "--retries", "1", "--target", str(target)]
    command = [sys.executable, "-m", "pip", "install", *options, *what]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=_BUILD_LIMIT_S, check=False
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"Building {label} took over {_BUILD_LIMIT_S} s.") from None
    if done.returncode:
        said = "\n".join(done.stderr.strip().splitlines()[-12:])
        raise InputError(f"Cannot build {label}. pip said:\n{said}")


def _check_dependencies(label: str, folder: Path) -> None:
    """Sources share this environment's packages, so that only their own code differs."""
    for distribution in importlib.metadata.distributions(path=[str(folder)]):
        for need in map(Requirement, distribution.requires or ()):
            if need.marker and not need.marker.evaluate({"extra": ""}):
                continue
            found = installed_version(need.name)
            if found is None or not need.specifier.contains(found, prereleases=True):
                raise InputError(
                    f"{label} needs {need}, but this environment has {found or 'none'}. "
                    f"Install it: {sys.executable} -m pip install '{need.name}{need.specifier}'"
                )
