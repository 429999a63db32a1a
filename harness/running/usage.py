"""Notices whether an engine uses the package under test, at no cost once it has."""

import sys
from pathlib import Path
from types import ModuleType
from typing import Any


class Usage:
    """Of the modules in a folder, from now on."""

    def __init__(self, build: Path) -> None:
        self._build, self._is_read = str(build), False
        self._modules = self._imported()
        usage = self

        class Watched(ModuleType):
            def __getattribute__(self, name: str) -> Any:
                # Imports and tools that scan all modules read the other special names.
                if name == "__dict__" or not name.startswith("__"):
                    usage._note_read()
                return ModuleType.__getattribute__(self, name)

        if any(type(each) is not ModuleType for each in self._modules):
            self._is_read = True  # A class of its own cannot be swapped.
        for module in [] if self._is_read else self._modules:
            module.__class__ = Watched

    def is_used(self) -> bool:
        return self._is_read or len(self._imported()) > len(self._modules)

    def _note_read(self) -> None:
        self._is_read = True
        for module in self._modules:
            module.__class__ = ModuleType

    def _imported(self) -> list[ModuleType]:
        # Not by getattr, which would start a lazy module's import.
        modules = [each for each in [*sys.modules.values()] if issubclass(type(each), ModuleType)]
        namespaces = (object.__getattribute__(each, "__dict__") for each in modules)
        files = (str(each.get("__file__")) for each in namespaces)
        return [m for m, file in zip(modules, files, strict=True) if file.startswith(self._build)]
