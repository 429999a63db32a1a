"""Whether the recipe's shortcuts give the network what the recipe itself does, on a sample."""

from collections.abc import Callable
from typing import Any

import torch

from harness.acceleration.replay.text import Vocabulary
from harness.acceleration.upstream import recipe as sdm_recipe
from harness.acceleration.upstream import sample, tables
from harness.acceleration.upstream.misfit import Misfit, Part, serves


def misfits(new_recipe: Callable[[], Any]) -> list[Misfit]:
    found: list[Misfit] = []
    expected = None
    shortcuts: dict[Part, Callable[..., tuple[Any, Any]]]
    shortcuts = {Part.LEVELS: _with_levels, Part.LOOKUP: _with_lookup, Part.TEXT: _with_numbers}
    for part, shortcut in shortcuts.items():
        if part is Part.LOOKUP and found:  # It is a part of the encoding ahead of a graph.
            continue
        try:
            with torch.random.fork_rng(devices=[]):
                given = serves(part)(sample.tables)()
                expected = expected or _inputs(part, new_recipe(), given)
                if _inputs(part, *shortcut(new_recipe(), *given)) != expected:
                    raise Misfit(part, "it would change what the recipe gives the network")
        except Misfit as misfit:
            found.append(misfit)
    return found


def _inputs(part: Part, recipe: Any, given: Any) -> str:
    return repr(serves(part)(sample.network_inputs)(recipe, *given))  # So that NaN equals NaN.


def _with_lookup(recipe: Any, context: Any, target: Any, query: Any) -> tuple[Any, Any]:
    sdm_recipe.require_lookup(sdm_recipe.level_encoder(recipe))
    return _with_levels(recipe, context, target, query, with_lookup=True)


def _with_levels(
    recipe: Any, context: Any, target: Any, query: Any, with_lookup: bool = False
) -> tuple[Any, Any]:
    levels = sdm_recipe.Levels(sdm_recipe.level_encoder(recipe), context, with_lookup)
    levels.unpack.put_into(recipe)
    return recipe, (levels.context, target, levels.encode(query))


def _with_numbers(recipe: Any, context: Any, target: Any, query: Any) -> tuple[Any, Any]:
    sdm_recipe.require_known_alignment(Part.TEXT)
    known = (tables.text_categories(each).values() for each in (context, target))
    words = Vocabulary(categories for each in known for categories in each)
    return recipe, [words.encode_table(each) for each in (context, target, query)]
