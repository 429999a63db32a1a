"""pip, for any interpreter. Only the harness's own needs to have it."""

import os
import subprocess
import sys

from harness.errors import InputError

_LIMIT_S = 1800


def install(what: str, python: str, *arguments: str, **variables: str) -> None:
    """`what` names the thing in an error."""
    target = [] if python == sys.executable else ["--python", python]
    options = ["-q", "--no-compile", "--disable-pip-version-check", "--no-input"]
    options += ["--timeout", "15", "--retries", "1"]
    command = [sys.executable, "-m", "pip", *target, "install", *options, *arguments]
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            env=os.environ | variables,
            timeout=_LIMIT_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"Building {what} took over {_LIMIT_S} s.") from None
    if done.returncode:
        said = "\n".join(done.stderr.strip().splitlines()[-12:])
        raise InputError(f"Cannot build {what}. pip said:\n{said}")
