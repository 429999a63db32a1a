"""The public name of `backends/cpu.py`."""

from graphcache.backends.cpu import Clock, HostBackend, HostPool, HostStopwatch

__all__ = ["Clock", "HostBackend", "HostPool", "HostStopwatch"]
