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


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"


def tell(message: str) -> None:
    """Prints a notice without tearing the progress bar."""
    tqdm.write(message, file=sys.stderr)
