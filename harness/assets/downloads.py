"""Runs a download in a child process, because none of the clients can be trusted to time out."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from tqdm import tqdm

from harness.config import Limits
from harness.processes import child_environment, end_with_parent, kill, last_line

_IMPORT_LIMIT_S = 120.0
_BUSY_LIMIT_S = 1800.0
_POLL_S = 0.1


class DownloadError(Exception):
    pass


class _Watch:
    def __init__(self) -> None:
        self._value: object = None
        self._since = time.monotonic()

    def unchanged_s(self, value: object) -> float:
        if value != self._value:
            self._value, self._since = value, time.monotonic()
        return time.monotonic() - self._since


def download(function: str, arguments: list[object], growing: Path, limits: Limits) -> None:
    """Calls `function` until it succeeds, and stops an attempt that is idle and not `growing`."""
    for attempt in range(1, limits.download_attempts + 1):
        failure = _attempt(function, arguments, growing, limits.download_stall_s)
        if failure is None:
            return
        if attempt < limits.download_attempts:
            time.sleep(min(attempt, 5))
    raise DownloadError(f"{failure} ({limits.download_attempts} attempt(s))")


def _attempt(function: str, arguments: list[object], growing: Path, stall_s: float) -> str | None:
    with tempfile.TemporaryDirectory() as scratch:
        log, imported = Path(scratch, "log"), Path(scratch, "imported")
        command = [sys.executable, "-P", "-m", __name__, function, json.dumps(arguments), imported]
        with log.open("wb") as output:
            child = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=child_environment(),
                start_new_session=True,
            )
        bar = tqdm(desc="Received", unit="B", unit_scale=True, leave=False, delay=3, disable=None)
        try:
            at_first = _bytes_in(growing)
            written, activity = _Watch(), _Watch()
            while child.poll() is None:
                time.sleep(_POLL_S)
                ready, size = imported.exists(), _bytes_in(growing)
                bar.update(max(size - at_first - bar.n, 0))
                idle_s = activity.unchanged_s((ready, size, _cpu_seconds(child.pid)))
                if idle_s > (stall_s if ready else _IMPORT_LIMIT_S):
                    return f"nothing arrived for {stall_s:g} s (limits.download_stall_s)"
                if written.unchanged_s(size) > (busy_s := max(stall_s, _BUSY_LIMIT_S)):
                    return f"the client was busy but wrote nothing for {busy_s:g} s"
        finally:
            kill(child)
            bar.close()
        return last_line(log.read_text(errors="replace")) if child.returncode else None


def _bytes_in(folder: Path) -> int:
    try:
        return sum(path.lstat().st_size for path in folder.rglob("*"))
    except OSError:  # The client renamed a file under us, which is progress too.
        return -1


def _cpu_seconds(pid: int) -> float:
    """A client that parses, or gathers a reply in memory, writes nothing but is not stalled."""
    try:
        return round(sum(psutil.Process(pid).cpu_times()[:2]), 1)
    except psutil.Error:
        return -1


def _serve() -> None:
    end_with_parent()
    module, _, name = sys.argv[1].rpartition(".")
    function = getattr(importlib.import_module(module), name)
    Path(sys.argv[3]).touch()
    try:
        function(*json.loads(sys.argv[2]))
    except Exception as error:
        print(f"\n{type(error).__name__}: {' '.join(str(error).split())[:300]}", flush=True)
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    _serve()
