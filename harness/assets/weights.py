"""Settles which weights a run uses, before any worker starts."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import disk
from harness.assets.downloads import DownloadError, download
from harness.config import Config
from harness.dataset import task_of
from harness.errors import InputError, tell
from harness.upstream import hub

_FILES = {"classification": "classifier.pt", "regression": "regressor.pt"}


@dataclass(frozen=True)
class Weights:
    kind: str
    """`pretrained`, `seeded` or `folder`."""
    seed: int | None = None
    files: dict[str, Path] = field(default_factory=dict)
    """By task. Empty for seeded weights."""

    @property
    def tasks(self) -> list[str]:
        return list(self.files or _FILES)

    def identity(self) -> dict[str, Any]:
        hashes = {task: disk.file_sha256(path) for task, path in self.files.items()}
        return {"kind": self.kind, "seed": self.seed, "sha256": hashes}

    def require(self, problem_types: set[str]) -> None:
        for problem_type in problem_types:
            task = task_of(problem_type)
            if task not in self.tasks:
                raise InputError(f"model.weights has no {_FILES[task]}, which {task} tables need.")


def find_weights(config: Config) -> Weights | None:
    """Without the network. None for pretrained weights that are not downloaded."""
    model = config.model
    if model.weights == "seeded":
        return Weights("seeded", model.seed)
    if model.weights not in ("pretrained", "auto"):
        return _from_folder(Path(model.weights).expanduser().absolute(), model.size)
    cached = {task: hub.cached(f"{model.size}/{name}") for task, name in _FILES.items()}
    files = {task: path for task, path in cached.items() if path}
    return Weights("pretrained", files=files) if len(files) == len(_FILES) else None


def fetch_weights(config: Config) -> Weights:
    if found := find_weights(config):
        return found
    tell(f"Downloading the pretrained weights, {hub.REPOSITORY} {hub.REVISION}.")
    names = [f"{config.model.size}/{name}" for name in _FILES.values()]
    try:
        download(f"{hub.__name__}.fetch", [names], hub.cache_folder(), config.limits)
        cause = "the hub's cache does not hold them after the download"
    except DownloadError as error:
        cause = str(error)
    if found := find_weights(config):
        return found
    if config.model.weights == "auto":
        tell(f"The pretrained weights cannot be had: {cause}. Using SEEDED weights.")
        return Weights("seeded", config.model.seed)
    raise InputError(
        f"The pretrained weights cannot be had: {cause}. Run `harness prefetch` on a connected "
        "node, or give model.weights=FOLDER, or model.weights=seeded to measure speed alone."
    )


def _from_folder(folder: Path, size: str) -> Weights:
    for place in (folder / size, folder):
        files = {task: place / name for task, name in _FILES.items() if (place / name).is_file()}
        if files:
            return Weights("folder", files=files)
    raise InputError(
        f"model.weights={folder}: found no {size}/classifier.pt or {size}/regressor.pt there. "
        "Give such a folder, or pretrained, or seeded."
    )
