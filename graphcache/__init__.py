"""Replays CUDA graphs for repeated input layouts, where that is measured to be worth it."""

from graphcache.cache import GraphCache
from graphcache.context import opaque, unwatched
from graphcache.errors import GraphCacheWarning
from graphcache.policy import Payback, Policy, Trial
from graphcache.runtime.memory import SharedMemory
from graphcache.stats import LayoutStats, State
from graphcache.tensors.read_only import ReadOnly

__all__ = [
    "GraphCache",
    "GraphCacheWarning",
    "LayoutStats",
    "Payback",
    "Policy",
    "ReadOnly",
    "SharedMemory",
    "State",
    "Trial",
    "opaque",
    "unwatched",
]
