"""What a variant's requirements resolve to now. A name, a branch or a folder may have moved."""

import contextlib
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness import disk
from harness.assets import checkout, pip
from harness.errors import InputError, tell
from harness.store.schema import from_json


@dataclasses.dataclass
class Resolution:
    asked: list[str]
    """The distributions' names."""
    versions: dict[str, str]
    """Of all that must be added to the interpreter."""
    direct: dict[str, str]
    """The commit or the hash of each that comes from git, a folder or a file."""

    @property
    def contents(self) -> object:
        return sorted(self.versions.items()), sorted(self.direct.items())


def of(
    requirements: Sequence[str], python: str, note: Path, what: str, online: bool
) -> Resolution | None:
    """`note` keeps the answer for a node with no network. None if it is not known there."""
    known = None
    with contextlib.suppress(ValueError):
        known = from_json(Resolution, disk.read_json(note))
    parsed = [*map(Requirement, requirements)]
    if not online or (known and all(map(_is_pinned, parsed))):
        return known
    try:
        added = {_name(each): each for each in pip.resolve(what, python, *requirements)}
    except InputError:
        if known is None or known.direct:  # An index's version is in the report, and is one thing.
            raise
        tell(f"Cannot resolve {what} now. Using the versions that it had before.")
        return known
    found = Resolution(
        asked=[canonicalize_name(each.name) for each in parsed],
        versions={name: each["metadata"]["version"] for name, each in added.items()},
        direct={
            n: _content(each["download_info"]) for n, each in added.items() if each["is_direct"]
        },
    )
    disk.write_json(note, dataclasses.asdict(found))
    return found


def _is_pinned(requirement: Requirement) -> bool:
    if requirement.url:
        return bool(re.search(r"@[0-9a-f]{40}\b|#sha256=", requirement.url))
    return any(each.operator == "==" and "*" not in each.version for each in requirement.specifier)


def _name(entry: dict[str, Any]) -> str:
    return canonicalize_name(entry["metadata"]["name"])


def _content(origin: dict[str, Any]) -> str:
    if "vcs_info" in origin:
        return str(origin["vcs_info"]["commit_id"])
    if "archive_info" in origin:
        return str(origin["archive_info"].get("hashes"))
    folder = Path(url2pathname(urlparse(origin["url"]).path))
    files = checkout.tree_files(folder, "")
    # pip builds in place, and leaves these behind.
    own = [f for f in files if not _is_built(f.relative_to(folder))]
    return disk.files_sha256(folder, own)


def _is_built(path: Path) -> bool:
    return path.parts[0] == "build" or any(part.endswith(".egg-info") for part in path.parts)
