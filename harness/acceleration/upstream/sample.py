"""A small, awkward table, on which each of the recipe's shortcuts is tried before its first use."""

from typing import Any

import pyarrow as pa
import sdm
import torch

_ROWS, _QUERIES, _ESTIMATORS = 64, 8, 4
_WORDS = ["b", "B", "10", "9", " a", "é", "a long one", None]


def tables() -> tuple[Any, Any, Any]:
    """The training rows, their classes, and the rows to predict, some with new levels."""
    rows = range(_ROWS + _QUERIES)
    columns = {
        "number": [(row * row % 17) / 4 for row in rows],
        "word": [_WORDS[row * row % 11 % len(_WORDS)] for row in rows],
        "many": [f"level {row % 55 if row < _ROWS else row - 12}" for row in rows],
    }
    stypes = {"number": "numerical", "word": "categorical", "many": "categorical"}
    table, classes = pa.table(columns), pa.table({"y": [_WORDS[row % 4] for row in range(_ROWS)]})
    return (
        sdm.TableTensor.from_arrow(table[:_ROWS], stypes),
        sdm.TableTensor.from_arrow(classes, {"y": "categorical"}),
        sdm.TableTensor.from_arrow(table[_ROWS:], stypes),
    )


def network_inputs(recipe: Any, context: Any, target: Any, query: Any) -> list[Any]:
    """All that the recipe hands on to the network, and the generator's state after it."""
    from sdm.processing.execution import RecipeExecution

    execution, generator = RecipeExecution(recipe), torch.Generator().manual_seed(0)
    with torch.inference_mode(), torch.autocast("cpu", enabled=False):
        options = {"related_tables": None, "num_members": _ESTIMATORS, "generator": generator}
        contexts = execution.fit_transform(x=context, y=target, **options)
        queries = execution.transform(x=query, related_tables=None)
    found: list[Any] = [generator.get_state().tolist()]
    for own, asked in zip(contexts, queries, strict=True):
        names = own.x.columns[sdm.Stype.numerical]
        found.append([own.input_stypes.get(name) == sdm.Stype.categorical for name in names])
        found += (each.numerical.tolist() for each in (own.x, asked.x))
        found.append(own.y.categorical.code.tolist())
    return found
