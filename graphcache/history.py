"""Where released policies find the types of their arguments, which are in `stats.py`."""

from graphcache.policy import Ledger, Outlook
from graphcache.stats import LayoutStats, State, Timing

__all__ = ["LayoutStats", "Ledger", "Outlook", "State", "Timing"]
