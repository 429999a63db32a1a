"""TabArena's registry of methods. It imports Ray, and starts none."""

import difflib
import importlib.util
import shlex
import sys
from typing import Any

from harness.errors import InputError


def look_up(method: str) -> Any:
    """Its `ModelInfo`, by its own name or by the one on the leaderboard."""
    if importlib.util.find_spec("ray") is None:  # The registry would just be empty.
        raise InputError(
            "TabArena's registry needs Ray to import. Give the model class's dotted name, or "
            f"install it: {shlex.quote(sys.executable)} -m pip install ray"
        )
    from tabarena.models import get_model_registry

    registry = get_model_registry()
    known = {info.method_metadata.display_name: info for info in registry.values()} | registry
    if method not in known:
        close = difflib.get_close_matches(method, known) or sorted(registry)
        raise InputError(
            f"model.method={method} is not in TabArena's registry. Choose from {', '.join(close)}, "
            "or give an AutoGluon model class by its dotted name."
        )
    return known[method]
