"""Tells a change in structured-data-models from a bug of ours, and says which part it costs."""

import enum
import functools
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

import torch

import graphcache
from graphcache.errors import first_line

P = ParamSpec("P")
R = TypeVar("R")

_ADAPTERS = Path(__file__).parent
_GRAPHCACHE = Path(graphcache.__file__).parent


class Part(enum.StrEnum):
    """Each stands or falls alone. The fused modules are parts too, and go by their paths."""

    EVERYTHING = "all replay and fusion"
    CALL = "the replay of the model's call"
    RECIPE_FIT = "the replay of the recipe's fit"
    NETWORK_FIT = "the replay of the network's fit"
    PREDICT = "the replay of predict"
    SEARCH = "the replay of the power transform's search"
    LEVELS = "the encoding of categories ahead of a graph"
    LOOKUP = "the table of encoded categories"
    TEXT = "the replay of tables with text"
    ALIGNMENT = "the fused AlignCategories"


class Misfit(Exception):
    """The package is not as one part needs it. The message is the reason."""

    def __init__(self, part: Part, reason: str) -> None:
        super().__init__(reason)
        self.part = part


def serves(part: Part) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Marks a function that only calls the package, so that the package's errors are misfits."""

    def decorate(adapter: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(adapter)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            try:
                return adapter(*args, **kwargs)
            except (Misfit, torch.OutOfMemoryError):
                raise
            except Exception as error:
                if is_ours(error):
                    raise
                raise Misfit(part, f"it does not fit this code ({first_line(error)})") from error

        return call

    return decorate


def is_ours(error: Exception) -> bool:
    """Whether it arose in our code that the package had called back, such as a fused block."""
    frames = traceback.walk_tb(error.__traceback__)
    files = [Path(frame.f_code.co_filename) for frame, _ in frames]
    own = [file for file in files if file.is_relative_to(_ADAPTERS.parent)]
    return files[-1].is_relative_to(_GRAPHCACHE) or any(f.parent != _ADAPTERS for f in own[-1:])
