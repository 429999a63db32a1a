"""What a run was made with, and on what."""

import datetime
import functools
import os
import platform
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness import disk
from harness.assets import git
from harness.assets.environments import Environment
from harness.errors import redact
from harness.running import cores
from harness.running.devices import DriverError, nvidia_smi
from harness.store.records import Launch, Machine

_PACKAGES = (
    "torch", "tabarena", "bencheval", "autogluon.core", "pandas", "numpy",
)  # fmt: skip
_PACKAGE = Path(__file__).resolve().parents[1]


def new_launch(command: Sequence[str] = (), packages: Iterable[str] = ()) -> Launch:
    """`packages` are the models' own."""
    now = datetime.datetime.now(datetime.UTC)
    versions = {name: Environment().installed(name) for name in (*_PACKAGES, *packages)}
    return Launch(
        id=f"{now:%Y%m%d-%H%M%S-%f}-{uuid.uuid4().hex[:4]}",
        started=now.isoformat(timespec="seconds"),
        harness_commit=_commit(),
        harness_sha256=disk.code_sha256(_PACKAGE),
        versions={"python": platform.python_version(), **versions},
        command=redact(list(command)) or None,
    )


@functools.cache
def machine() -> Machine:
    try:
        drivers = nvidia_smi("--query-gpu=driver_version")
    except DriverError:  # A run on the CPU does without it.
        drivers = []
    return Machine(_cpu(), len(cores.usable()), drivers[0][0] if drivers else None)


def _commit() -> str | None:
    if given := os.environ.get("HARNESS_COMMIT"):  # For a copy that left its history behind.
        return given
    if (recorded := _PACKAGE / "COMMIT").is_file():  # Written into a wheel when it is built.
        return recorded.read_text().strip()
    checkout = _PACKAGE.parent
    if not (checkout / ".git").exists() or (commit := git.commit_of(checkout, "HEAD")) is None:
        return None
    changed = git.git(checkout, "status", "--porcelain", "--", "harness", "graphcache", "configs")
    return f"{commit} with uncommitted changes" if changed else commit


def _cpu() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    if (name := fields.get("model name", "unknown")) != "unknown":
        return name
    if "vendor_id" in fields:
        return (
            f"{fields['vendor_id']} family {fields.get('cpu family')} model {fields.get('model')}"
        )
    return platform.processor() or platform.machine()
