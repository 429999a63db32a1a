"""How a command ends, and what it may say."""

import enum
import re
import sys
from typing import Any

from tqdm import tqdm

# A user's name is a secret only over HTTP, where tokens stand in its place.
_CREDENTIALS = re.compile(
    r"(?i)(?<=://)[^/\s:@]*:(?!\d+/)[^\s@]*@(?:[^\s@]*@(?=[^\s@]*/))*"
    r"|(?:(?<=http://)|(?<=https://))[^/\s]*@"
)
_QUERY = re.compile(r"(?i)(https?://[^\s?#]*)\?[^\s#'\"]*[^\s#'\".:,;\]]")


class Status(enum.IntEnum):
    PASSED = 0
    GATE_FAILED = 1
    BAD_INPUT = 2
    INCOMPLETE = 3


class InputError(Exception):
    """Bad config or input. The message names the cause and the mend."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


def redact(value: Any) -> Any:
    """Text, or plain data that holds text, without the credentials and queries of its URLs."""
    if isinstance(value, dict):
        return {key: redact(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redact(item) for item in value]
    return _QUERY.sub(r"\1", _CREDENTIALS.sub("", value)) if isinstance(value, str) else value


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {redact(str(error)).strip().partition(chr(10))[0][:300]}"


def tell(message: str) -> None:
    """Prints a notice without tearing the progress bar."""
    tqdm.write(redact(message), file=sys.stderr)
