"""Replays CUDA graphs for repeated input layouts, where that is measured to be worth it."""

from graphcache.cache import GraphCache
from graphcache.context import opaque
from graphcache.policy import Payback, Policy, Trial
from graphcache.stats import LayoutStats, State

__all__ = ["GraphCache", "LayoutStats", "Payback", "Policy", "State", "Trial", "opaque"]
