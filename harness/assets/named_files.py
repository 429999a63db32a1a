"""Hashes the files that a variant's settings name, such as a checkpoint."""

import itertools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from harness import disk
from harness.errors import InputError, redact

MAX_FILES = 10_000


def named_files_sha256(params: Mapping[str, Any], env: Mapping[str, str]) -> dict[str, str]:
    """By the name as it was given. A variable's folder is mostly a cache, so it is left out."""
    found = {}
    for name in dict.fromkeys([*_texts(params), *env.values()]):
        path = Path(os.path.expanduser(name))  # noqa: PTH111  # Path's raises for "~text".
        try:
            if os.path.isfile(path):  # noqa: PTH113  # Path's raises for a long text.
                found[redact(name)] = disk.file_sha256(path)
            elif name not in env.values() and _is_own_folder(path):
                found[redact(name)] = _folder_sha256(path)
        except OSError as error:
            raise InputError(f"A setting names {name}, which cannot be read: {error}.") from None
    return found


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(each)


def _is_own_folder(path: Path) -> bool:
    """Text such as "." or "/" names one by chance."""
    return os.path.isdir(path) and not Path.cwd().is_relative_to(path.resolve())  # noqa: PTH112


def _folder_sha256(folder: Path) -> str:
    files = [*itertools.islice(filter(Path.is_file, folder.rglob("*")), MAX_FILES + 1)]
    if len(files) > MAX_FILES:
        raise InputError(
            f"model.params names {folder}, which holds over {MAX_FILES:,} files. All of them "
            "would count as the model's input. Give it a folder of its own."
        )
    return disk.files_sha256(folder, files)
