"""The two ways in which a call falls back to eager. Neither reaches the caller."""

CHANGES_ARGUMENTS = "changes a list or dict that it is given"
UNSEEDED_DRAW = "an unseeded random draw"
WRITES_TO_INPUTS = "writes to its inputs or weights"


class Declined(Exception):
    """The call cannot be cached safely. The message is the reason that `stats()` shows."""


class GuardFailed(Exception):
    """This call's data takes another path than the recorded one."""


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
