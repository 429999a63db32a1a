"""How a command ends."""

import enum
import sys

from tqdm import tqdm


class Status(enum.IntEnum):
    PASSED = 0
    GATE_FAILED = 1
    BAD_INPUT = 2
    INCOMPLETE = 3


class InputError(Exception):
    """Bad config or input. The message names the cause and the mend."""


def tell(message: str) -> None:
    """Prints a notice without tearing the progress bar."""
    tqdm.write(message, file=sys.stderr)
