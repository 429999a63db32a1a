"""The weights of any torch model."""

import hashlib

import torch

_SEEDED_STD = 0.02


def fill_zeros(model: torch.nn.Module) -> None:
    """Untrained, many tensors are zero, and every row would get the same prediction."""
    with torch.no_grad():
        for parameter in model.parameters():
            if not parameter.any():
                parameter.normal_(std=_SEEDED_STD)


def weights_sha256(model: torch.nn.Module) -> str:
    """Of the values alone, so that a branch may rename or reorder its parameters."""
    arrays = (p.detach().float().cpu().contiguous().numpy() for p in model.parameters())
    digests = sorted(hashlib.sha256(array.tobytes()).digest() for array in arrays)
    return hashlib.sha256(b"".join(digests)).hexdigest()
