"""Child processes that import what their parent does, and end when it ends."""

import contextlib
import gc
import importlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType


def child_environment(*first_on_path: Path) -> dict[str, str]:
    environment = dict(os.environ)
    inherited = environment.get("PYTHONPATH", "").split(os.pathsep)
    path = [*first_on_path, *(Path(entry).absolute() for entry in inherited if entry)]
    checkout = Path(__file__).resolve().parents[1]
    if (checkout / "pyproject.toml").exists():  # It may not be installed at all.
        path.insert(len(first_on_path), checkout)
    environment["PYTHONPATH"] = os.pathsep.join(map(str, path))
    environment["PYTHONUNBUFFERED"] = "1"
    environment.setdefault("AWS_EC2_METADATA_DISABLED", "true")  # Or boto3 probes for a cloud.
    return environment


def spare_homes(scratch: Path) -> dict[str, str]:
    """OpenML's client makes two folders when it is imported, and a home may be read-only."""
    usual = {"XDG_CONFIG_HOME": "~/.config", "OPENML_CACHE_DIR": "~/.cache"}
    spare = {}
    for name, default in usual.items():
        folder = Path(os.environ.get(name) or default).expanduser().absolute()
        nearest = next(each for each in (folder, *folder.parents) if each.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            spare[name] = str(scratch)
    return spare


def as_path(text: str) -> Path:
    return Path(text)


def import_quickly(module: str) -> ModuleType:
    """A fifth of a large import would go into searching its lasting objects for garbage."""
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def logged(step: str) -> Iterator[None]:
    """A worker's log says where its start went."""
    started = time.perf_counter()
    yield
    print(f"{step}: {time.perf_counter() - started:.1f} s")


def end_with_parent() -> None:
    """Standard input is a pipe from the parent, which closes however the parent dies."""
    lifeline = os.dup(sys.stdin.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())

    def wait() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=wait, daemon=True).start()


def kill(child: "subprocess.Popen[bytes]") -> None:
    """Ends a child that leads its own process group, and whatever it started."""
    if child.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
    # One that is stuck in a broken GPU's driver may never go.
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(30)
    if child.stdin is not None:
        child.stdin.close()


def last_line(output: str) -> str:
    lines = output.strip().splitlines()
    return lines[-1].strip() if lines else "no output"
