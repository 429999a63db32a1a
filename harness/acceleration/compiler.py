"""The C compiler with which Triton builds a kernel's launcher. This imports no torch."""

import os
import shutil

NO_COMPILER = "Triton needs a C compiler, and there is none: install gcc or clang, or set CC"


def has_c_compiler() -> bool:
    """Where Triton looks for one."""
    names = [os.environ["CC"]] if os.environ.get("CC") else ["gcc", "clang"]
    return any(map(shutil.which, names))
