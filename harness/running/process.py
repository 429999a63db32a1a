"""The parent's handle on one worker process."""

import contextlib
import multiprocessing
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections import deque
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any, TypeVar

from harness.engine import Setup
from harness.errors import InputError
from harness.processes import as_path, child_environment, kill, spare_homes
from harness.running.devices import Device
from harness.spec import spec_of
from harness.store.records import WorkerRecord
from harness.store.schema import from_json

T = TypeVar("T")

# Python 3.13 pickles a path under a module's name that a variant's older Python lacks.
ForkingPickler.register(type(Path()), lambda path: (as_path, (str(path),)))

_GPU_WORKER_THREADS = 4
# Sharing these on disk would let one variant use the kernels that another paid to compile.
_KERNEL_CACHES = (
    "TRITON_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "PYTORCH_KERNEL_CACHE_PATH",
    "TORCHINDUCTOR_CACHE_DIR",
)


class WorkerError(Exception):
    def __init__(self, worker: "Worker", message: str, out_of_memory: bool = False) -> None:
        super().__init__(message)
        self.out_of_memory = out_of_memory
        self.variant, self.log = worker.setup.name, worker.log


class Worker:
    description: WorkerRecord

    def __init__(self, setup: Setup, device: Device, logs: Path) -> None:
        self.setup, self._device = setup, device
        cores = len(device.cores)
        self.threads = setup.threads or (min(cores, _GPU_WORKER_THREADS) if device.gpu else cores)
        self.log = logs / f"{setup.name}-{uuid.uuid4().hex[:8]}.log"
        logs.mkdir(parents=True, exist_ok=True)
        self._scratch = tempfile.TemporaryDirectory(prefix="harness-", ignore_cleanup_errors=True)
        self._connection, theirs = multiprocessing.Pipe()
        arguments = [str(theirs.fileno()), ",".join(map(str, device.cores))]
        with self.log.open("wb") as log, contextlib.closing(theirs):
            self._process = subprocess.Popen(
                [setup.python or sys.executable, "-P", "-m", "harness.running.worker", *arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                env=self._environment(device),
                cwd=self._scratch.name,
                start_new_session=True,  # Ctrl-C is the parent's to handle.
            )
        self.ask("load", setup)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def busy_cores(self) -> int:
        """While it warms up. A model with graphs is known to leave its work to the GPU."""
        return 1 if self._device.gpu and spec_of(self.setup.model.name).has_graphs else self.threads

    def begin_start(self) -> None:
        self.ask("start", "cpu" if self._device.gpu is None else "cuda")

    def await_start(self, limit_s: float) -> None:
        self._receive(limit_s, "limits.start_s")  # That it has loaded.
        self.description = self.record(WorkerRecord, self._receive(limit_s, "limits.start_s"))

    def record(self, kind: type[T], answer: Any) -> T:
        try:
            return from_json(kind, answer)
        except ValueError as error:
            raise InputError(
                f"{self.setup.engine} gave a bad {kind.__name__}: {error}. "
                "harness/engine.py says what an engine returns."
            ) from None

    def call(self, method: str, *arguments: Any, limit_s: float) -> Any:
        self.ask(method, *arguments)
        return self.answer(limit_s)

    def ask(self, method: str, *arguments: Any) -> None:
        with contextlib.suppress(OSError):  # `_receive` says how it died.
            self._connection.send((method, arguments))

    def answer(self, limit_s: float) -> Any:
        return self._receive(limit_s, "limits.split_s")

    def stop(self) -> None:
        kill(self._process)
        self._scratch.cleanup()

    def _receive(self, limit_s: float, limit_key: str) -> Any:
        try:
            if not self._connection.poll(limit_s):
                self._process.send_signal(signal.SIGUSR1)
                time.sleep(0.2)
                raise WorkerError(self, f"hung for {limit_s:g} s ({limit_key})")
            outcome, answer = self._connection.recv()
        except (EOFError, OSError):
            cause = self._cause_of_death()
            raise WorkerError(self, cause, self._process.returncode == -signal.SIGKILL) from None
        if outcome == "bad input":
            source = f" ({self.setup.source.label})" if self.setup.source else ""
            raise InputError(f"Variant {self.setup.name}{source}: {answer} Log: {self.log}")
        if outcome != "ok":
            raise WorkerError(self, answer, outcome == "out of memory")
        return answer

    def _cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        code = self._process.returncode
        if code == -signal.SIGKILL:
            return "was killed (SIGKILL), perhaps for want of host memory"
        return f"crashed: {signal.strsignal(-code)}" if code and code < 0 else f"exited with {code}"

    def _environment(self, device: Device) -> dict[str, str]:
        source = self.setup.source
        first = [source.root] if source and source.built else []
        environment = child_environment(*first, *self._harness_alone())
        environment |= spare_homes(Path(self._scratch.name))
        for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            environment[name] = str(self.threads)
        for name in _KERNEL_CACHES:
            environment[name] = self._scratch.name
        environment.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # nvidia-smi's.
        if self.setup.model.weights != "own":
            environment["HF_HUB_OFFLINE"] = "1"
        environment |= {"CUDA_VISIBLE_DEVICES": device.gpu or "", "PYTHONHASHSEED": "0"}
        return environment | self.setup.env

    def _harness_alone(self) -> list[Path]:
        """For another interpreter, which must find the harness and nothing that lies beside it."""
        if self.setup.python is None:
            return []
        (links := Path(self._scratch.name, "path")).mkdir()
        for name in ("harness", "graphcache"):
            (links / name).symlink_to(Path(__file__).resolve().parents[2] / name)
        return [links]


def start_together(workers: list[Worker], cores: int, limit_s: float) -> None:
    """All import side by side, and as many warm up at once as the cores hold.

    OpenMP's threads spin while they wait for each other. With two to a core, LightGBM's warm-up
    took 200 s in place of one.
    """
    begun: deque[Worker] = deque()
    for worker in workers:
        while begun and sum(each.busy_cores for each in (*begun, worker)) > cores:
            begun.popleft().await_start(limit_s)
        worker.begin_start()
        begun.append(worker)
    for worker in begun:
        worker.await_start(limit_s)


def call_together(workers: list[Worker], method: str, *arguments: Any, limit_s: float) -> None:
    """For untimed work alone: the workers share their cores."""
    for worker in workers:
        worker.ask(method, *arguments)
    for worker in workers:
        worker.answer(limit_s)
