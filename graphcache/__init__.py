"""Replays CUDA graphs for repeated input layouts, where that is measured to be worth it."""

from graphcache.cache import GraphCache
from graphcache.history import LayoutStats, State
from graphcache.nesting import opaque
from graphcache.policy import Payback, Trial

__all__ = ["GraphCache", "LayoutStats", "Payback", "State", "Trial", "opaque"]
