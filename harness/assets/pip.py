"""pip, for any interpreter. Only the harness's own needs to have it."""

import json
import os
import subprocess
import sys
from typing import Any

from harness.errors import InputError

_LIMIT_S = 1800


def resolve(what: str, python: str, *requirements: str) -> list[dict[str, Any]]:
    """What an install would add now, as pip reports it."""
    report = install(what, python, "--dry-run", "--report", "-", *requirements)
    return list(json.loads(report)["install"])


def install(what: str, python: str, *arguments: str, **variables: str) -> str:
    """`what` names the thing in an error. Returns what pip printed."""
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
    return done.stdout
