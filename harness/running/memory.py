"""A worker's peak memory on the host, by Linux's own high-water mark."""

import contextlib
import ctypes
import re
from pathlib import Path

_SELF = Path("/proc/self")
_RESET_PEAK = "5"


def release() -> None:
    """Or what a large table has freed would count towards the next one's peak."""
    with contextlib.suppress(AttributeError, OSError):
        ctypes.CDLL(None).malloc_trim(0)


def reset_peak() -> bool:
    """False where the kernel does not allow it, as in some sandboxes."""
    with contextlib.suppress(OSError):
        (_SELF / "clear_refs").write_text(_RESET_PEAK)
        return True
    return False


def peak_bytes() -> int | None:
    found = re.search(r"VmHWM:\s*(\d+) kB", (_SELF / "status").read_text())
    return 1024 * int(found[1]) if found else None


def is_exhausted(error: BaseException) -> bool:
    """torch's allocators say so in words, on the host and on a device."""
    said = re.search(r"(?i)out of memory|can't allocate memory|bad_alloc", str(error))
    return isinstance(error, MemoryError) or "NotEnough" in type(error).__name__ or bool(said)
