"""A worker process: loads one engine, then does what its parent asks."""

import contextlib
import faulthandler
import functools
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from harness.disk import code_sha256
from harness.engine import Engine, Setup, Source
from harness.errors import InputError, first_line, redact
from harness.processes import end_with_parent, import_quickly, logged
from harness.running import memory
from harness.running.usage import Usage
from harness.schema import Protocol

_TRITON_CACHE = "TRITON_CACHE_DIR"


def main() -> None:
    end_with_parent()
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # Sent to a hung worker, so that its log says where.
    if "SLURM_JOB_ID" in os.environ:  # Notices of pre-emption are the job's to act on.
        for notice in (signal.SIGUSR2, signal.SIGTERM):
            signal.signal(notice, signal.SIG_IGN)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, map(int, sys.argv[2].split(",")))
    connection = Connection(int(sys.argv[1]))
    engine: Any = None
    start: Any = None
    recorder: Any = None
    usage: Usage | None = None
    answer: Any
    on_host = False
    while True:
        method, arguments = connection.recv()
        try:
            if method == "load":
                (start, usage), answer = _load(*arguments), None
            elif method == "has_used_source":
                answer = usage is None or usage.is_used()
            elif method == "start":
                engine, answer = start(*arguments)
                on_host = arguments[0] == "cpu" or answer["device"] == "CPU"
            elif method == "run_split" and on_host:
                answer = _with_peak_memory(engine, *arguments)
            elif method == "profile":
                from harness.profiling.recorder import Recorder

                recorder = recorder or Recorder(engine)
                answer = recorder.record(*arguments)
            elif method == "probe":
                from harness.profiling.module_probes import probe_split

                answer = probe_split(engine, *arguments)
            else:
                if method == "open" and on_host:
                    memory.release()
                answer = getattr(engine, method)(*arguments)
        except Exception as error:
            print(redact(traceback.format_exc()))
            connection.send(_failure(error))
            return  # After a CUDA error the context is of no further use.
        connection.send(("ok", answer))


def _failure(error: Exception) -> tuple[str, str]:
    if isinstance(error, InputError):
        return "bad input", str(error)
    return "out of memory" if memory.is_exhausted(error) else "failed", first_line(error)


def _with_peak_memory(engine: Engine, position: int) -> Any:
    is_fresh = memory.reset_peak()
    answer = engine.run_split(position)
    if is_fresh and isinstance(answer[0], dict):  # The reference models answer with a list.
        answer[0].setdefault("peak_memory_bytes", memory.peak_bytes())
    return answer


def _load(setup: Setup) -> tuple[Callable[[str], tuple[Engine, dict[str, Any]]], Usage | None]:
    """Imports the engine. Returns what starts it on a device, and a watch on a built source."""
    module, _, name = setup.engine.rpartition(".")
    proof = _prove_source(setup.source) if setup.source and setup.source.built else {}
    usage = Usage(setup.source.root) if setup.source and proof else None
    try:
        with logged("Importing the engine"):
            engine_class = getattr(import_quickly(module), name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise InputError(f"{setup.engine} does not import: {error}. Install or mend it.") from error
    return functools.partial(_start, setup, engine_class, proof), usage


def _start(
    setup: Setup, engine_class: type[Engine], proof: dict[str, str], device: str
) -> tuple[Engine, dict[str, Any]]:
    with logged("Starting the engine, in all"), _lasting_kernel_cache(setup):
        engine = engine_class(setup, device)
    if setup.source and not proof and setup.source.module in sys.modules:
        proof = _prove_source(setup.source)
    described = {"device": None, **engine.describe(), **proof}
    if setup.protocol != described.get("protocol", Protocol.OUTER):
        raise InputError(
            f"{setup.engine} does not say that it follows protocol={setup.protocol}. "
            "Leave the key out, or have the engine follow it and say so in `describe`."
        )
    return engine, described


@contextlib.contextmanager
def _lasting_kernel_cache(setup: Setup) -> Iterator[None]:
    """What a warm-up compiles is the same for every table, so the next start may find it.

    What a timed call compiles goes into the worker's own folder, where no rival finds it.
    """
    own = os.environ[_TRITON_CACHE]
    if _TRITON_CACHE not in setup.env:
        os.environ[_TRITON_CACHE] = str(setup.cache / "kernels")
    try:
        yield
    finally:
        os.environ[_TRITON_CACHE] = own


def _prove_source(source: Source) -> dict[str, str]:
    """Checks where the package really came from, and hashes the files that are there."""
    try:
        package = import_quickly(source.module)
    except Exception as error:
        raise InputError(
            f"it does not import ({type(error).__name__}: {error}). "
            "Mend the source, or install what it lacks into this environment."
        ) from error
    file = Path(package.__file__ or "").resolve()
    folder = file.parent if file.stem == "__init__" else file
    found = code_sha256(folder)
    if folder != source.package or found != source.code_sha256:
        raise InputError(
            f"the worker imported {folder} (content {found[:12]}) in place of {source.package} "
            f"({source.code_sha256[:12]}). Remove whatever shadows or changes it."
        )
    print(f"Imported {folder}, content {found}")
    return {"code_sha256": found}


if __name__ == "__main__":
    main()
    os._exit(1)
