"""`--multirun`: a sweep over model keys makes variants of one run, and any other makes runs."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from harness.config import keys
from harness.config.compose import check
from harness.config.models import arms
from harness.errors import InputError
from harness.schema import MAX_VARIANTS, Config

_MAX_RUNS = 256
_NAME_LENGTH = 40


def expand(overrides: Sequence[str], compose: Callable[[list[str]], Config]) -> list[Config]:
    """One config for each run."""
    choices = [_choices(override) for override in overrides]
    given = [keys.bare(override) for override in overrides]
    for key, values in zip(given, choices, strict=True):
        if len(values) > 1 and given.count(key) > 1:
            raise InputError(
                f"{key} is swept and given again. List all its values once: {key}=A,B."
            )
    over_models = [
        c for c in choices if len(c) > 1 and keys.bare(c[0]).partition(".")[0] == "model"
    ]
    points = _product(over_models, MAX_VARIANTS, "variants")
    runs = _product([c for c in choices if c not in over_models], _MAX_RUNS, "runs")
    return [_as_variants([(point, compose([*run, *point])) for point in points]) for run in runs]


def _choices(override: str) -> list[str]:
    try:
        (parsed,) = OverridesParser.create().parse_overrides([override])
        if not parsed.is_sweep_override():
            return [override]
        values = itertools.islice(parsed.sweep_string_iterator(), _MAX_RUNS + 1)
        return [f"{override.partition('=')[0]}={value}" for value in values]
    except HydraException:
        return [override]  # Text that is taken as typed, or a mistake that composing names.


def _product(choices: list[list[str]], limit: int, what: str) -> list[tuple[str, ...]]:
    found = list(itertools.islice(itertools.product(*choices), limit + 1))
    if len(found) > limit:
        raise InputError(f"This sweep makes over {limit} {what}. Sweep fewer values.")
    return found


def _as_variants(points: list[tuple[tuple[str, ...], Config]]) -> Config:
    first = points[0][1]
    if len(points) == 1:
        return first
    variants = {}
    for number, (point, config) in enumerate(points):
        for arm, variant in arms(config).items():
            name = re.sub(r"[^A-Za-z0-9_]+", "-", "-".join([arm, *map(_label, point)]))
            if len(name) > _NAME_LENGTH or name in variants:
                name = f"{arm[: _NAME_LENGTH - 3]}-{number}"
            settings = {
                key: value
                for key, value in vars(config.model).items()
                if repr(value) != repr(getattr(first.model, key, None))  # 1 is not 1.0.
            }
            variants[name] = dataclasses.replace(variant, model=settings | variant.model)
    if len(variants) > MAX_VARIANTS:
        raise InputError(
            f"This sweep makes {len(variants)} variants, over the limit of {MAX_VARIANTS}. "
            "Sweep fewer values, or give 'candidates=[]'."
        )
    baseline, *candidates = variants
    swept = dataclasses.replace(first, variants=variants, baseline=baseline, candidates=candidates)
    check(swept)
    return swept


def _label(override: str) -> str:
    """A word says what it is; a number needs its key."""
    key, _, value = override.partition("=")
    return value if value[:1].isalpha() else f"{key.rpartition('.')[2]}-{value}"
