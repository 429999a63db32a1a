"""Inria's TabICL."""

from harness.acceleration.modules.packages import Package

PACKAGE = Package(
    methods=("forward", "forward_with_cache", "predict_stats", "predict_stats_with_cache"),
    reloads_weights=True,
)
