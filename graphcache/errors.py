"""The ways in which a call falls back to eager. No error here reaches the caller."""

CHANGES_ARGUMENTS = "changes a list, dict or object that it is given"
GRADIENTS = "gradients are enabled"
HOOKS = "forward hooks are registered, which a replay would skip"
KEY_VALUE_CACHE = "fills a key/value cache"
SETS_ATTRIBUTES = "changes an attribute or a variable"
TOO_LARGE = "its intermediate results exceed the memory bound"
UNSEEDED_DRAW = "an unseeded random draw"
WRITES_TO_INPUTS = "writes to its inputs or weights"

MENDS = {
    CHANGES_ARGUMENTS: "Return the new value in its place.",
    GRADIENTS: "Call it under torch.inference_mode() or torch.no_grad().",
    HOOKS: "Remove the hooks, or wrap a module that lies inside them.",
    KEY_VALUE_CACHE: "Pass use_cache=False, or a cache that is only read.",
    SETS_ATTRIBUTES: "Wrap the part that keeps no state, or mark a log with graphcache.unwatched.",
    UNSEEDED_DRAW: "Call eval(), or give a guarded cache a seeded torch.Generator as an argument.",
    WRITES_TO_INPUTS: "Call eval(), or work on a copy.",
}


class Declined(Exception):
    """The call cannot be cached safely. The message is the reason that `stats()` shows."""


class Uncapturable(Declined):
    """One step failed in a capture, as does an operator that waits for the device."""

    def __init__(self, operator: object, reason: str) -> None:
        super().__init__(reason)
        self.operator = operator


class GuardFailed(Exception):
    """This call's data takes another path than the recorded one."""


class WriteBlocked(Exception):
    """A replay that may yet be thrown away was about to change something outside itself."""


class GraphCacheWarning(UserWarning):
    """A cache replays nothing, or a replay differed from eager."""


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
