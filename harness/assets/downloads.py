"""Runs a download in a child process, because none of the clients can be trusted to time out."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
from tqdm import tqdm

from harness.processes import (
    child_environment,
    end_with_parent,
    import_quickly,
    kill,
    last_line,
    spare_homes,
)
from harness.schema import Limits

_IMPORT_LIMIT_S = 120.0
_BUSY_LIMIT_S = 1800.0
_POLL_S = 0.1
_REFUSED = 2
"""The child's exit status for any error but the network's."""


class DownloadError(Exception):
    def __init__(self, message: str, answered: bool = False) -> None:
        super().__init__(message)
        self.answered = answered
        """Whether the fault may be this download's, and not the network's."""


def download(function: str, arguments: list[object], growing: Path, limits: Limits) -> None:
    """Calls `function` until it succeeds, at most `limits.download_attempts` times."""
    for attempt in range(1, limits.download_attempts):
        with contextlib.suppress(DownloadError):
            return download_once(function, arguments, growing, limits.download_stall_s)
        time.sleep(min(attempt, 5))
    download_once(function, arguments, growing, limits.download_stall_s)


def download_once(function: str, arguments: list[object], growing: Path, stall_s: float) -> None:
    """Stops a call that neither receives, nor writes into `growing`, nor computes."""
    with tempfile.TemporaryDirectory() as scratch:
        log, ready = Path(scratch, "log"), Path(scratch, "ready")
        command = [
            sys.executable,
            "-P",
            "-m",
            __name__,
            function,
            json.dumps(arguments),
            str(ready),
        ]
        with log.open("wb") as output:
            child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=child_environment() | spare_homes(Path(scratch)),
                start_new_session=True,
            )
        try:
            failure = _watch(child, ready, growing, stall_s)
        finally:
            kill(child)
        if child.returncode:
            answered = _bytes_in(growing) > 0 or child.returncode == _REFUSED
            raise DownloadError(failure or last_line(log.read_text(errors="replace")), answered)


def _watch(child: Any, ready: Path, growing: Path, stall_s: float) -> str | None:
    seen: dict[str, tuple[object, float]] = {}

    def unchanged_s(what: str, value: object) -> float:
        if what not in seen or seen[what][0] != value:
            seen[what] = value, time.monotonic()
        return time.monotonic() - seen[what][1]

    with tqdm(
        desc="Received", unit="B", unit_scale=True, leave=False, delay=3, disable=None
    ) as bar:
        while child.poll() is None:
            time.sleep(_POLL_S)
            received = _bytes_in(growing)
            bar.update(received - bar.n)
            idle_s = unchanged_s("work", (received, _activity(child.pid)))
            if idle_s > (stall_s if ready.exists() else _IMPORT_LIMIT_S):
                return f"nothing arrived for {stall_s:g} s (limits.download_stall_s)"
            if unchanged_s("files", received) > max(stall_s, _BUSY_LIMIT_S):
                return f"the client was busy but wrote nothing for {_BUSY_LIMIT_S:g} s"
    return None


def _bytes_in(folder: Path) -> int:
    try:
        return sum(path.lstat().st_size for path in folder.rglob("*"))
    except OSError:  # The client renamed a file under us, which is progress too.
        return -1


def _activity(pid: int) -> object:
    """A client may keep a whole reply in memory, but it is woken for each part that arrives."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        return process.num_ctx_switches().voluntary, round(sum(process.cpu_times()[:2]), 1)
    return None


def _serve() -> None:
    end_with_parent()
    module, _, name = sys.argv[1].rpartition(".")
    function = getattr(import_quickly(module), name)
    Path(sys.argv[3]).touch()
    try:
        function(*json.loads(sys.argv[2]))
    except Exception as error:
        print(f"\n{type(error).__name__}: {' '.join(str(error).split())[:300]}", flush=True)
        os._exit(1 if isinstance(error, OSError) else _REFUSED)
    os._exit(0)


if __name__ == "__main__":
    _serve()
