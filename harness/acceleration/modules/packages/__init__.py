"""What is particular to a package: one file each, named as the package is."""

import functools
import importlib
import pkgutil
from typing import NamedTuple


class Package(NamedTuple):
    methods: tuple[str, ...] = ("forward",)
    """By which its modules are entered."""
    reloads_weights: bool = False
    """Whether each fit builds the same network anew, and never trains it."""


@functools.cache
def package_of(module_name: str) -> Package:
    name = module_name.partition(".")[0]
    if name not in (each.name for each in pkgutil.iter_modules(__path__)):
        return Package()
    found: Package = importlib.import_module(f"{__name__}.{name}").PACKAGE
    return found
