"""Makes an estimator from a dotted name: of its class, of a factory, or of an instance."""

import inspect
from typing import Any

from sklearn.base import clone

from harness.errors import InputError, first_line
from harness.spec import resolve

_SEED = 0  # TabArena's, on every split.


def build(key: str, name: str, params: dict[str, Any]) -> tuple[Any, set[str]]:
    """The estimator, and the names of the parameters that it took."""
    named = resolve(key, name)
    try:
        is_instance = hasattr(named, "fit") and not inspect.isclass(named)
        arguments = {} if is_instance else _arguments(named, params)
        estimator = clone(named, safe=False) if is_instance else named(**arguments)
        own = estimator.get_params() if hasattr(estimator, "set_params") else {}
        unseeded = [k for k, value in own.items() if k.endswith("random_state") and value is None]
        rest = {k: value for k, value in params.items() if k in own and k not in arguments}
        if later := dict.fromkeys(set(unseeded) - params.keys(), _SEED) | rest:
            estimator.set_params(**later)
    except ImportError:
        raise
    except Exception as error:
        raise InputError(
            f"{key}={name} cannot be built ({first_line(error)}). Check model.params, or name a "
            "function that builds it."
        ) from error
    needed = "predict_proba" if key.endswith("classifier") else "predict"
    if not (hasattr(estimator, "fit") and hasattr(estimator, needed)):
        raise InputError(f"{key}={name} has no fit or no {needed}. Give another.")
    return estimator, {*arguments, *rest}


def _arguments(factory: Any, params: dict[str, Any]) -> dict[str, Any]:
    taken = inspect.signature(factory).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in taken.values())
    unseeded = "random_state" in taken and taken["random_state"].default is None
    seed = {"random_state": _SEED} if unseeded else {}
    return seed | {key: value for key, value in params.items() if takes_any or key in taken}
