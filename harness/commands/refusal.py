"""Leaves the cause of a refusal where CI looks for the report."""

import contextlib
from pathlib import Path

from harness import disk
from harness.errors import InputError
from harness.report.markdown import escape
from harness.store.folder import REFUSED, RunFolder


def leave_refusal(out: str, cause: str) -> None:
    """A folder that holds results, or other files, stays as it is."""
    with contextlib.suppress(InputError, OSError, RuntimeError):
        folder = RunFolder(Path(out).expanduser())
        if folder.has_experiment():
            with folder.writing():
                if not folder.has_results():
                    _write(folder, cause)
        else:
            folder.check_usable()
            _write(folder, cause)


def _write(folder: RunFolder, cause: str) -> None:
    paragraphs = "\n\n".join(map(escape, cause.splitlines()))
    disk.write_text(folder.path / "report.md", f"{REFUSED}\n\n{paragraphs}\n")
