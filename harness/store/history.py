"""What `harness history` remembers from one run to the next. Its run folders hold it all too."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import disk
from harness.errors import InputError, tell
from harness.store.experiment import Experiment
from harness.store.folder import RunFolder
from harness.store.schema import from_json, to_json

FILE, BUILDS, STEPS = "history.json", "builds", "steps"
_FORMAT_VERSION = 2


@dataclass
class Ledger:
    anchor: str
    """The commit that every other takes turns with."""
    experiment: Experiment | None = None
    """Of its first run. Every later one differs in nothing but the code under test."""
    anchor_code: str = ""
    codes: dict[str, str] = field(default_factory=dict)
    """The hash of what a commit's files build to, by the hash of those files."""
    points: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each build's ratios to the anchor."""
    steps: dict[str, list[str]] = field(default_factory=dict)
    """What changed between two builds that were timed against each other."""
    conditions: dict[str, str] = field(default_factory=dict)
    """Each card, data and weights that it has run on, with a fuller sentence."""
    format_version: int = _FORMAT_VERSION


def is_history(folder: Path) -> bool:
    return (folder / FILE).exists() or any(folder.glob(f"{BUILDS}/*/run.json"))


def save_ledger(ledger: Ledger, folder: Path) -> None:
    disk.write_json(folder / FILE, to_json(ledger))


def load_ledger(folder: Path) -> Ledger | None:
    """One that is damaged, gone or of an older format starts again from the runs beside it."""
    with contextlib.suppress(ValueError):
        ledger = from_json(Ledger, disk.read_json(folder / FILE))
        if ledger.format_version == _FORMAT_VERSION and ledger.experiment:
            return ledger
    for run in map(RunFolder, sorted(folder.glob(f"{BUILDS}/*"))):
        with contextlib.suppress(InputError):
            if run.has_results() and (experiment := run.experiment()):
                tell(f"Rebuilding {folder / FILE} from the runs beside it.")
                return Ledger(str(experiment.variants["base"].source.commit), experiment)
    return None
