"""A hook of hatchling: writes the commit into a wheel or an sdist, for each run's provenance."""

import contextlib
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class RecordCommit(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable" or not Path(self.root, ".git").exists():
            return  # A checkout is asked when it runs, and an sdist has the file already.
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            commit = self._git("rev-parse", "HEAD")
            changed = self._git("status", "--porcelain", "--", "harness", "graphcache", "configs")
            self._scratch = tempfile.TemporaryDirectory()
            file = Path(self._scratch.name, "COMMIT")
            file.write_text(commit + " with uncommitted changes" * bool(changed))
            build_data["force_include"][str(file)] = "harness/COMMIT"

    def _git(self, *arguments: str) -> str:
        return subprocess.check_output(["git", "-C", self.root, *arguments], text=True).strip()
