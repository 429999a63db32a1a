"""Reads format 1 as the current format. The files on disk stay as they are."""

from typing import Any

_FORMAT_1_ENGINE = "harness.engines.kumo.KumoEngine"
_ITS_SPECS_ENGINE = "harness.models.kumo.engine.KumoEngine"


def experiment(fields: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew one model and one way to predict, and chose fp32 only on a CPU."""
    if fields["format_version"] > 1:
        return fields
    engine = fields["model"].get("engine", _FORMAT_1_ENGINE)
    custom = engine != _FORMAT_1_ENGINE
    model = fields["model"] | {
        "name": "kumo",
        "title": "KumoTabular",
        "engine": engine if custom else _ITS_SPECS_ENGINE,
        "custom_engine": custom,
        "inference": "stateless",
    }
    return fields | {"model": model, "on_gpu": model["precision"] != "fp32"}


def result(fields: dict[str, Any]) -> dict[str, Any]:
    """A resumed folder holds results of both formats, so this goes by what each one lacks."""
    for graphs in fields["graphs"].values():
        for layout in graphs["layouts"]:
            layout.setdefault("compute_bound", "compute-bound" in layout["reason"])
    return fields
