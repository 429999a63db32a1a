"""The public name of `backends/base.py`."""

from graphcache.backends.base import Backend, Pool, Stopwatch

__all__ = ["Backend", "Pool", "Stopwatch"]
