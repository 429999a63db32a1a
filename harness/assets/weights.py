"""Settles which weights a model uses, before any worker starts."""

from pathlib import Path

from harness import disk
from harness.assets.downloads import DownloadError, download
from harness.dataset import task_of
from harness.engine import Weights
from harness.errors import InputError, tell
from harness.schema import Limits, Model, WeightsKind
from harness.spec import Checkpoints, spec_of
from harness.store.experiment import WeightsRecord
from harness.upstream import hub


def record_of(weights: Weights) -> WeightsRecord:
    if weights.kind == WeightsKind.OWN:  # Nothing says that the engine reads the files.
        return WeightsRecord(WeightsKind.OWN)
    hashes = {task: disk.file_sha256(path) for task, path in weights.files.items()}
    return WeightsRecord(WeightsKind(weights.kind), weights.seed, hashes)


def require(weights: Weights, problem_types: set[str], model: Model) -> None:
    for task in set(map(task_of, problem_types)) - set(weights.tasks):
        name = Path(_checkpoints(model).files.get(task, "checkpoint")).name
        raise InputError(f"model.weights has no {name}, which {task} tables need.")


def find_weights(model: Model) -> Weights | None:
    """Without the network. None for pretrained weights that are not downloaded."""
    if model.weights == WeightsKind.SEEDED:
        return Weights(WeightsKind.SEEDED, model.seed)
    if model.weights == WeightsKind.OWN:
        at_hand = _cached(_checkpoints(model)) if spec_of(model.name).checkpoints else {}
        return Weights(WeightsKind.OWN, files=at_hand)
    if model.weights not in (WeightsKind.PRETRAINED, "auto"):
        return _from_folder(Path(model.weights).expanduser().absolute(), _checkpoints(model))
    files = _cached(_checkpoints(model))
    return Weights(WeightsKind.PRETRAINED, files=files) if files else None


def fetch_weights(model: Model, limits: Limits) -> Weights:
    if found := find_weights(model):
        return found
    wanted = _checkpoints(model)
    tell(f"Downloading the pretrained weights, {wanted.repository} {wanted.revision}.")
    arguments: list[object] = [wanted.repository, wanted.revision, list(wanted.files.values())]
    try:
        download(f"{hub.__name__}.fetch", arguments, hub.cache_folder(wanted.repository), limits)
        cause = "the hub's cache does not hold them after the download"
    except DownloadError as error:
        cause = str(error)
    if found := find_weights(model):
        return found
    if model.weights == "auto":
        tell(f"The pretrained weights cannot be had: {cause}. Using SEEDED weights.")
        return Weights(WeightsKind.SEEDED, model.seed)
    raise InputError(
        f"The pretrained weights cannot be had: {cause}. Run `harness prefetch` on a connected "
        "node, or give model.weights=FOLDER, or model.weights=seeded to measure speed alone."
    )


def _checkpoints(model: Model) -> Checkpoints:
    """Those of this size and revision."""
    spec = spec_of(model.name)
    if spec.checkpoints is None:
        raise InputError(f"{spec.title} names no checkpoints. Give model.weights=own or seeded.")
    files = {task: name.format(size=model.size) for task, name in spec.checkpoints.files.items()}
    revision = model.revision or spec.checkpoints.revision
    return Checkpoints(spec.checkpoints.repository, revision, files)


def _cached(wanted: Checkpoints) -> dict[str, Path]:
    """All of them, or none."""
    found = {t: hub.cached(wanted.repository, wanted.revision, f) for t, f in wanted.files.items()}
    return {task: path for task, path in found.items() if path and all(found.values())}


def _from_folder(folder: Path, wanted: Checkpoints) -> Weights:
    as_on_the_hub = {task: folder / name for task, name in wanted.files.items()}
    for paths in (as_on_the_hub, {t: folder / path.name for t, path in as_on_the_hub.items()}):
        if files := {task: path for task, path in paths.items() if path.is_file()}:
            return Weights(WeightsKind.FOLDER, files=files)
    raise InputError(
        f"model.weights={folder}: found no {' or '.join(wanted.files.values())} there. "
        "Give such a folder, or pretrained, or seeded."
    )
