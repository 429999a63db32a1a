"""Builds each variant's copy of the model's package apart, cached by commit or content."""

import functools
import hashlib
import importlib.metadata
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from harness import disk
from harness.assets import checkout, git, pip, probe
from harness.assets.environments import Environment
from harness.assets.outside import outside_sha256
from harness.engine import Source
from harness.errors import InputError, tell
from harness.schema import Variant
from harness.spec import Package

_HASH_FILE = "build.sha256"
_VERSION_FILE = "_version.py"
_CODE = (".py", ".so")


def content_sha256(source: Source) -> str:
    """Equal for the same code, in all of the distribution."""
    package = source.package
    files = [path for path in disk.code_files(package) if not _is_stamp(path)]
    own = source.code_sha256 if package.is_file() else disk.files_sha256(package, files)
    if source.rest_sha256 is None:
        return own
    return hashlib.sha256(f"{own} {source.rest_sha256}".encode()).hexdigest()


def _is_stamp(path: Path) -> bool:
    """A build writes the version file anew for each commit, and says so in it."""
    return path.name == _VERSION_FILE and b"generated" in path.read_bytes().lower()


def _rest_sha256(build: Path, package: Path) -> str | None:
    """Without pip's own notes, which hold the README, the version and the build's paths."""
    files = [
        path
        for path in disk.code_files(build)
        if not (
            path.resolve().is_relative_to(package) or path.name == _HASH_FILE or _is_stamp(path)
        )
        and (top := path.relative_to(build).parts[0]) != "bin"
        and (not top.endswith(".dist-info") or path.name == "entry_points.txt")
    ]
    names = (re.sub(r"^[^/]*\.dist-info", "", str(path.relative_to(build))) for path in files)
    listing = sorted(zip(names, map(disk.file_sha256, files), strict=True))
    return hashlib.sha256(repr(listing).encode()).hexdigest() if listing else None


@dataclass
class Sources:
    """Of one package, for one interpreter."""

    package: Package
    cache: Path
    environment: Environment = field(default_factory=Environment)
    build: bool = True

    def find(self, variant: Variant) -> Source | None:
        """None if the installed one is meant and absent, or without `build` if it is not built."""
        if variant.release:
            return self._release(variant.release)
        if variant.repo and variant.ref:
            return self._ref(variant.repo, variant.ref)
        if variant.tree:
            return self._tree(Path(variant.tree).expanduser().resolve())
        if (path := self.environment.locate(self.module)) is None:
            return None
        code, version = disk.code_sha256(path), self.environment.installed(self.distribution)
        label = f"installed {version}" if version else f"local code {code[:12]}"
        files = self.environment.ask(probe.files_of, self.distribution)
        others = {name.split("/")[0].partition(".")[0] for name in files if name.endswith(_CODE)}
        named = [name for name in others if name.isidentifier() and name[:2] != "__"]
        rest = outside_sha256(named, self.environment, self.module.partition(".")[0], path)
        return Source(label, path, False, None, code, self.module, self.distribution, rest)

    @functools.cached_property
    def distribution(self) -> str:
        """Users may know a package by the name that they import."""
        name = str(self.package)
        if self.package.distribution and self.environment.installed(name):
            return name
        return self.environment.ask(probe.owner_of, name) or name

    @functools.cached_property
    def module(self) -> str:
        if self.package.module:
            return self.package.module
        files = self.environment.ask(probe.files_of, self.distribution)
        return _main_module(files, str(self.package)) or str(self.package).replace("-", "_")

    def _release(self, release: str) -> Source | None:
        try:
            version = Version(release)
        except InvalidVersion:
            raise InputError(f"release={release!r} is no version number, such as 0.2.1.") from None
        label = f"release {version}"

        def install(target: Path) -> None:
            self._install(label, target, f"{self.distribution}=={version}")

        return self._cached(f"release-{version}", label, None, install)

    def _ref(self, repo: str, ref: str) -> Source | None:
        mirror = git.Mirror(repo, self.cache)
        if (commit := mirror.resolve(ref, online=self.build)) is None:
            return None
        label = f"{ref} at {commit[:12]}" if ref != commit else f"commit {commit[:12]}"

        def export(folder: Path) -> Path:
            checkout.check_out(mirror.store, commit, folder, self.module, mirror.url)
            return folder / mirror.subfolder

        key = f"commit-{commit}-{disk.slug(mirror.subfolder.strip('/'))}"
        label += ", as last fetched" * mirror.unreachable
        source = self._cached(key, label, commit, functools.partial(self._build, label, export))
        return source and replace(source, unreachable=mirror.unreachable)

    def _tree(self, tree: Path) -> Source | None:
        self._check_project(tree, str(tree))
        files = checkout.tree_files(tree, self.module)
        content, commit = disk.files_sha256(tree, files), git.commit_of(tree, "HEAD")
        label = f"working tree {content[:12]}" + (f" on {commit[:12]}" if commit else "")
        export = functools.partial(checkout.copy_tree, tree, files)
        install = functools.partial(self._build, label, export)
        return self._cached(f"tree-{content}", label, commit, install)

    def _cached(
        self, key: str, label: str, commit: str | None, install: Callable[[Path], None]
    ) -> Source | None:
        name = f"{key}-{disk.slug(self.distribution)}-{self.environment.key}"
        folder = self.cache / "sources" / name
        if not folder.exists():
            if not self.build:
                return None
            tell(f"Building {label}.")
            with disk.new_folder(folder) as target:
                install(target)
                _refuse_lfs_pointers(target, label)
                self._inside(target, label)
                (target / _HASH_FILE).write_text(disk.code_sha256(target))
        module, path = self._inside(folder, label)
        if disk.code_sha256(folder, without=[_HASH_FILE]) != (folder / _HASH_FILE).read_text():
            raise InputError(
                f"The cached build of {label} was changed. Delete {folder} to rebuild it."
            )
        self._check_dependencies(label, folder)
        code, rest = disk.code_sha256(path), _rest_sha256(folder, path)
        return Source(label, path, True, commit, code, module, self.distribution, rest)

    def _inside(self, folder: Path, label: str) -> tuple[str, Path]:
        """The module that a build holds, and its place."""
        built = next(iter(importlib.metadata.distributions(path=[str(folder)])))
        names = self.module, _main_module(map(str, built.files or ()), self.distribution)
        is_it = canonicalize_name(built.name) == canonicalize_name(self.distribution)
        for module in filter(None, names[: 1 + (is_it and not self.package.module)]):
            stem = folder / module.replace(".", "/")
            files = stem.with_suffix(".py"), *stem.parent.glob(f"{stem.name}.*so")
            found = [stem] if (stem / "__init__.py").is_file() else [*filter(Path.is_file, files)]
            if found:
                return module, found[0].resolve()
        raise InputError(
            f"{label} holds no `{self.module}` package: it builds as {built.name}. "
            f"Give a source of {self.distribution}, or model.package={built.name}."
        )

    def _check_project(self, folder: Path, label: str) -> None:
        if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
            raise InputError(
                f"{label} has no pyproject.toml. Give the folder of {self.distribution} that "
                "holds it, or end a URL in #subdirectory=FOLDER."
            )

    def _build(self, label: str, export: Callable[[Path], Path], target: Path) -> None:
        with disk.scratch_in(self.cache / "sources") as scratch:
            project = export(scratch / "source")
            self._check_project(project, label)
            # Or an extension would hold this folder's name, and equal code would not look it.
            flags = os.environ.get("CPPFLAGS", "")
            flags += f" -ffile-prefix-map={scratch}=." * (" " not in str(scratch))
            # This way first: it needs no network. Unchecked, a missing plug-in does nothing.
            offline = "--no-build-isolation", "--check-build-dependencies"
            try:
                self._install(label, target, *offline, str(project), CPPFLAGS=flags)
            except InputError:
                self._install(label, target, str(project), CPPFLAGS=flags)

    def _install(self, label: str, target: Path, *what: str, **variables: str) -> None:
        arguments = "--no-deps", "--target", str(target), *what
        pip.install(label, self.environment.python, *arguments, **variables)

    def _check_dependencies(self, label: str, folder: Path) -> None:
        """Sources share their environment's packages, so that only their own code differs."""
        for distribution in importlib.metadata.distributions(path=[str(folder)]):
            for need in map(Requirement, distribution.requires or ()):
                if need.marker and not need.marker.evaluate({"extra": ""}):
                    continue
                found, wanted = (
                    self.environment.installed(need.name),
                    f"{need.name}{need.specifier}",
                )
                if found is None or not need.specifier.contains(found, prereleases=True):
                    raise InputError(
                        f"{label} needs {need}, but this environment has {found or 'none'}. Add it "
                        "to the variant's requirements=, or install it: "
                        f"{self.environment.install_command(wanted)}"
                    )


def _main_module(files: Iterable[str], distribution: str) -> str | None:
    """Of a distribution's outermost modules, its namesake or else its largest."""
    paths = [PurePosixPath(file) for file in files if file.endswith(_CODE)]
    packages = {path.parent for path in paths if path.name == "__init__.py"}
    sizes: dict[str, int] = {}
    for path in paths:
        outermost = next((p for p in reversed(path.parents) if p in packages), None)
        if outermost or len(path.parts) == 1:
            name = ".".join(outermost.parts) if outermost else path.name.partition(".")[0]
            sizes[name] = sizes.get(name, 0) + 1
    wanted = canonicalize_name(distribution)
    names = (name for name in sizes if name not in ("tests", "test") and name[:2] != "__")
    return max(names, key=lambda n: (canonicalize_name(n) == wanted, sizes[n]), default=None)


def _refuse_lfs_pointers(build: Path, label: str) -> None:
    for path in build.rglob("*"):
        if path.is_file() and disk.is_lfs_pointer(path):
            raise InputError(
                f"In {label}, {path.relative_to(build)} is a Git LFS pointer and not the file. "
                "Install git-lfs, and run `git lfs fetch --all` and `git lfs pull` in your clone."
            )
