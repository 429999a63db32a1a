"""Writes that happen whole or not at all, content hashes, and file names for users' text."""

import contextlib
import fcntl
import hashlib
import json
import math
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

PARTIAL_SUFFIX = ".partial"
_LFS_POINTER = b"version https://git-lfs."
_NEVER_READ = ("__pycache__", ".git", "py.typed", "LICENSE", "NOTICE")


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A scratch file that takes the place of `path` once it is filled."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with _replacing(path) as partial, partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """None for a file that is missing or torn."""
    try:
        return json.loads(path.read_bytes(), parse_constant=_finite, parse_float=_finite)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, RecursionError, ValueError):
        return None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"no file of ours holds {text}")
    return number


@contextlib.contextmanager
def scratch_in(parent: Path) -> Iterator[Path]:
    """A folder that goes when this ends or, if the process is killed, when the next is made."""
    parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(parent)
    with (
        tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", parent) as scratch,
        Path(scratch, ".lock").open("w") as lock,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        (filled := Path(scratch, "content")).mkdir()
        yield filled


def remove_abandoned(parent: Path) -> None:
    """A scratch folder is locked before it gets its content, and until its process ends."""
    for content in parent.glob(f".*{PARTIAL_SUFFIX}/content"):
        with contextlib.suppress(OSError), content.with_name(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(content.parent)


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A scratch folder that becomes `path` once it is filled, unless another process won."""
    with scratch_in(path.parent) as filled:
        yield filled
        try:
            filled.rename(path)
        except OSError:
            if not path.is_dir():
                raise


def copy_file(source: Path, target: Path) -> None:
    with _replacing(target) as partial:
        shutil.copyfile(source, partial)


def is_taken(path: Path) -> bool:
    """Whether it is a file, or a folder with something in it."""
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


def is_lfs_pointer(path: Path) -> bool:
    """What git leaves in a large file's place until `git lfs pull` has run."""
    with path.open("rb") as file:
        return file.read(len(_LFS_POINTER)) == _LFS_POINTER


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_sha256(root: Path, files: list[Path]) -> str:
    listing = "".join(f"{path.relative_to(root)} {file_sha256(path)}\n" for path in sorted(files))
    return hashlib.sha256(listing.encode(errors="surrogateescape")).hexdigest()


def code_sha256(package: Path, without: Collection[str] = ()) -> str:
    """Of a module's file, or of a package with its data, such as a table of kernel settings."""
    if package.is_file():
        return file_sha256(package)
    return files_sha256(package, code_files(package, without))


def code_files(folder: Path, without: Collection[str] = ()) -> list[Path]:
    skipped = {*_NEVER_READ, *without}
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path for path in files if skipped.isdisjoint(path.relative_to(folder).parts)]


def slug(name: str) -> str:
    """Safe in any file system. The hash keeps apart names that differ only in what was cut."""
    readable = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:48] or "table"
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
