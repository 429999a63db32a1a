"""The Hugging Face hub, where structured-data-models looks for its checkpoints."""

import os
from pathlib import Path

REPOSITORY = "nvidia/Kumo-Tabular"
REVISION = "v1.0.1"


def cache_folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE) / f"models--{REPOSITORY.replace('/', '--')}"


def cached(filename: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(REPOSITORY, filename, revision=REVISION)
    return Path(path) if isinstance(path, str) else None


def fetch(filenames: list[str]) -> None:
    # Plain HTTP writes as it goes, which is how a slow download is told from a stalled one.
    os.environ.setdefault("HF_HUB_DISABLE_XET", "1")
    from huggingface_hub import hf_hub_download

    for filename in filenames:
        try:
            hf_hub_download(REPOSITORY, filename, revision=REVISION)
        except FileNotFoundError as error:
            raise (error.__cause__ or error) from None  # It hides what the server said.
