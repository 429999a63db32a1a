"""The Hugging Face hub, where the pretrained weights come from."""

import os
from pathlib import Path


def cache_folder(repository: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}"


def cached(repository: str, revision: str, filename: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repository, filename, revision=revision)
    return Path(path) if isinstance(path, str) else None


def fetch(repository: str, revision: str, filenames: list[str]) -> None:
    # Plain HTTP writes as it goes, which is how a slow download is told from a stalled one.
    os.environ.setdefault("HF_HUB_DISABLE_XET", "1")
    from huggingface_hub import hf_hub_download

    for filename in filenames:
        try:
            hf_hub_download(repository, filename, revision=revision)
        except FileNotFoundError as error:
            raise (error.__cause__ or error) from None  # It hides what the server said.
