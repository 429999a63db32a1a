"""Runs a download in a child process, because none of the clients can be trusted to time out."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
from tqdm import tqdm

from harness.config import Limits
from harness.processes import child_environment, end_with_parent, import_quickly, kill, last_line

_IMPORT_LIMIT_S = 120.0
_BUSY_LIMIT_S = 1800.0
_POLL_S = 0.1


class DownloadError(Exception):
    def __init__(self, message: str, answered: bool = False) -> None:
        super().__init__(message)
        self.answered = answered
        """Whether any server sent anything."""


class _Watch:
    def __init__(self) -> None:
        self._value: object = None
        self._since = time.monotonic()

    def unchanged_s(self, value: object) -> float:
        if value != self._value:
            self._value, self._since = value, time.monotonic()
        return time.monotonic() - self._since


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
        log, meter = Path(scratch, "log"), Path(scratch, "received")
        command = [sys.executable, "-P", "-m", __name__, function, json.dumps(arguments), meter]
        with log.open("wb") as output:
            child = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=child_environment(),
                start_new_session=True,
            )
        try:
            failure = _watch(child, meter, growing, stall_s)
        finally:
            kill(child)
        if child.returncode:
            answered = meter.exists() and meter.stat().st_size > 0
            raise DownloadError(failure or last_line(log.read_text(errors="replace")), answered)


def _watch(child: Any, meter: Path, growing: Path, stall_s: float) -> str | None:
    arrived, activity = _Watch(), _Watch()
    with tqdm(
        desc="Received", unit="B", unit_scale=True, leave=False, delay=3, disable=None
    ) as bar:
        while child.poll() is None:
            time.sleep(_POLL_S)
            received = meter.stat().st_size if meter.exists() else None
            bar.update((received or 0) - bar.n)
            progress = received, _bytes_in(growing)
            idle_s = activity.unchanged_s((progress, _cpu_seconds(child.pid)))
            if idle_s > (_IMPORT_LIMIT_S if received is None else stall_s):
                return f"nothing arrived for {stall_s:g} s (limits.download_stall_s)"
            if arrived.unchanged_s(progress) > (busy_s := max(stall_s, _BUSY_LIMIT_S)):
                return f"the client was busy but wrote nothing for {busy_s:g} s"
    return None


def _bytes_in(folder: Path) -> int:
    try:
        return sum(path.lstat().st_size for path in folder.rglob("*"))
    except OSError:  # The client renamed a file under us, which is progress too.
        return -1


def _cpu_seconds(pid: int) -> float:
    """A client that parses receives nothing, but is not stalled."""
    try:
        return round(sum(psutil.Process(pid).cpu_times()[:2]), 1)
    except psutil.Error:
        return -1


def _meter_replies(meter: Path) -> None:
    """Grows a sparse file with every HTTP reply, since a client may keep a whole one in memory."""
    descriptor, read, total = os.open(meter, os.O_CREAT | os.O_WRONLY), socket.SocketIO.readinto, 0

    def counting(self: socket.SocketIO, buffer: Any) -> int | None:
        nonlocal total
        total += (count := read(self, buffer)) or 0
        os.ftruncate(descriptor, total)
        return count

    socket.SocketIO.readinto = counting  # type: ignore[method-assign,assignment]


def _serve() -> None:
    end_with_parent()
    module, _, name = sys.argv[1].rpartition(".")
    function = getattr(import_quickly(module), name)
    _meter_replies(Path(sys.argv[3]))
    try:
        function(*json.loads(sys.argv[2]))
    except Exception as error:
        print(f"\n{type(error).__name__}: {' '.join(str(error).split())[:300]}", flush=True)
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    _serve()
