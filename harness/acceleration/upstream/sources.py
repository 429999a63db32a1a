"""Whether the code that fusion would replace is the code that it was written for.

After an upgrade, compare each file with what replaces it, and then enter its new `digest` here.
"""

import ast
import functools
import hashlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import sdm
import torch


class NotCovered(Exception):
    """The model's own code runs. The message is the reason that `stats()` shows."""


class Changed(NotCovered):
    """By a branch or by the user, so on any device."""


class Empty(NotCovered):
    """The call has no rows, so there is nothing to fuse and nothing to report."""


class Replaced(NamedTuple):
    files: Mapping[str, str]
    """Each one's `digest` in structured-data-models 0.2.1."""
    functions: Mapping[str, str]
    """What a name is bound to: `module:name`, and the qualified name where that is another."""


BLOCK = Replaced(
    {
        "models/kumo/tabular/block.py": "9393b0d4b58b836f",
        "nn/attention.py": "cace330373f44267",
        "nn/rms_norm.py": "6ab5a95c8640531b",
        "nn/rope.py": "be176a7aa432ea3e",
        "nn/scaling.py": "dffd365678094a2f",
        "_kernels/__init__.py": "30c7f03e44d6052d",
        "_kernels/rmsnorm_cast.py": "f27a7e760994e0df",
        "_kernels/triton/rmsnorm_cast.py": "3fa5e88cb13a966f",
    },
    {
        "sdm.models.kumo.tabular.block:KumoTabularTransformerBlock.forward": (
            "TransformerBlock.forward"
        ),
        "sdm.models.kumo.tabular.block:KumoTabularTransformerBlock._forward": (
            "TransformerBlock._forward"
        ),
        "sdm.models.kumo.tabular.block:_RoPERMSNorm.forward": "",
        "sdm.nn.attention:Attention.forward": "",
        "sdm.nn.attention:SDPA.forward": "",
        "sdm.nn.attention:_batch_shape": "",
        "sdm.nn.attention:_chunk": "",
        "sdm.nn.rms_norm:RMSNorm.forward": "",
        "sdm.nn.rms_norm:rmsnorm_cast": "",
        "sdm.nn.rope:RotaryEmbedding.forward": "",
        "sdm.nn.scaling:GatedLogScale.forward": "",
        "sdm.nn.scaling:LogScale.forward": "",
        "torch.nn:GELU.forward": "",
        "torch.nn:Linear.forward": "",
        "torch.nn:Sequential.forward": "",
    },
)
CELLS = Replaced(
    {
        "models/kumo/tabular/cell_embedding.py": "81cf7a9156fe6d51",
        "models/tabfm/cell_embedding.py": "efcf1d5f0a88c5a8",
    },
    {
        "sdm.models.kumo.tabular.cell_embedding:CellEmbedding._forward": "",
        "sdm.models.tabfm.cell_embedding:CellEmbedding._forward": "",
    },
)
LEVELS = Replaced(
    {"processing/categorical/align.py": "0c5e81e601568b69"},
    {
        f"sdm.processing.categorical.align:AlignCategories.{name}": ""
        for name in ("_align_to_categories", "_category_lookup", "_fit_column", "_fit_columns")
    },
)
_HOMES = tuple(f"{package.__path__[0]}/" for package in (sdm, torch))


def check(replaced: Replaced) -> None:
    for name, expected in replaced.files.items():
        if digest(Path(_HOMES[0], name)) != expected:
            raise Changed(f"sdm/{name} is not the source that the fused code was written for")
    for (name, written), found in zip(replaced.functions.items(), bound(replaced), strict=True):
        code = getattr(found, "__code__", None)
        is_own = code is not None and code.co_filename.startswith(_HOMES)
        if not (code and is_own and code.co_qualname == (written or name.partition(":")[2])):
            raise Changed(f"{name.replace(':', '.')} is patched")


def bound(replaced: Replaced) -> list[Any]:
    """The functions as they are now."""
    return [getattr(*_place(name), None) for name in replaced.functions]


@functools.cache
def _place(name: str) -> tuple[Any, str]:
    module, _, path = name.partition(":")
    owner, _, attribute = path.rpartition(".")
    found = sys.modules.get(module)
    return getattr(found, owner, None) if owner else found, attribute


@functools.cache
def digest(path: Path) -> str | None:
    """Of a file's code, so not of its comments, docstrings or layout."""
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError):
        return None
    return hashlib.sha256(repr(_code(tree)).encode()).hexdigest()[:16]


def _code(node: Any) -> Any:
    """`ast.dump` differs between releases of Python, by fields that are empty."""
    if isinstance(node, list):
        return [_code(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = ((name, _code(value)) for name, value in ast.iter_fields(node))
    return type(node).__name__, [(name, value) for name, value in fields if value not in (None, [])]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
