"""Reads formats 1 and 2 as the current format. The files on disk stay as they are."""

from typing import Any

from harness.spec import built_in, spec_of

# All that format 1 knew, and whose ways to predict format 2 took for every model's.
_FIRST_MODEL, _FIRST_ENGINE = "kumo", "harness.engines.kumo.KumoEngine"


def experiment(fields: dict[str, Any]) -> dict[str, Any]:
    if fields["format_version"] == 1:
        fields = _from_format_1(fields)
    if fields["format_version"] <= 2:
        for holder in (fields, *fields["variants"].values()):
            if "model" in holder:
                holder["model"]["facts"] = _facts(holder["model"]["name"])
    return fields


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """It knew one way to predict, and chose fp32 only on a CPU."""
    spec = spec_of(_FIRST_MODEL)
    engine = fields["model"].get("engine")
    custom = engine not in (None, _FIRST_ENGINE)
    model = fields["model"] | {
        "name": _FIRST_MODEL,
        "title": spec.title,
        "engine": engine if custom else spec.engine,
        "custom_engine": custom,
        "inference": "stateless",
    }
    return fields | {"model": model, "on_gpu": model["precision"] != "fp32"}


def _facts(name: str) -> dict[str, Any]:
    known = name in built_in()
    return {
        "ways": spec_of(_FIRST_MODEL).ways,
        "is_built_in": known,
        "on_leaderboard": spec_of(name).on_leaderboard if known else None,
    }


def result(fields: dict[str, Any]) -> dict[str, Any]:
    """A resumed folder holds results of both formats, so this goes by what each one lacks."""
    for graphs in fields["graphs"].values():
        for layout in graphs["layouts"]:
            layout.setdefault("compute_bound", "compute-bound" in layout["reason"])
    return fields
