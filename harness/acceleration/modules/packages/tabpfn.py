"""Prior Labs' TabPFN."""

from harness.acceleration.modules.packages import Package

PACKAGE = Package(reloads_weights=True)
