"""Every call into CUDA, and no policy.

Private names, for want of public ones:
- `_cuda_clearCublasWorkspaces` gives each graph a workspace of its own.
- `_cuda_endAllocateToPool` and `_cuda_releasePool` finish what a failed capture leaves open.
- `_cuda_isCurrentStreamCapturing`, since a capture watches who calls its public wrapper.
- `_cuda_getCurrentRawStream`, since its public wrapper would be a tenth of a replay's own time.
"""

import contextlib
import functools
import threading
import time
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from graphcache.collector import collection_paused
from graphcache.tensors.layout import lasting_copies

# The allocator aborts the process if a pool is destroyed while any capture is under way.
_capturing = threading.Lock()
_awaiting_release: list[tuple[list[torch.cuda.CUDAGraph], Any]] = []
# The pinned-memory allocator keeps a pointer to a graph whose capture could not be ended.
_failed_graphs: list[torch.cuda.CUDAGraph] = []


class CudaStopwatch:
    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.current_stream(device)
        self._start = torch.cuda.Event(enable_timing=True)
        self._end = torch.cuda.Event(enable_timing=True)
        self._start.record(self._stream)
        self._started = time.perf_counter()
        self.host_ms = 0.0

    def stop(self) -> None:
        self.host_ms = 1000 * (time.perf_counter() - self._started)
        self._end.record(self._stream)

    def wait(self) -> None:
        self._end.synchronize()

    def device_ms(self) -> float | None:
        return float(self._start.elapsed_time(self._end)) if self._end.query() else None


class CudaPool:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._graphs: list[torch.cuda.CUDAGraph] = []
        self._pool: Any = None
        self._measured_at, self._nbytes = -1, 0
        with torch.cuda.device(device):
            self._pool = torch.cuda.MemPool()

    def keep(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        # Elsewhere a small copy could land in a huge cached block, and hold all of it.
        with _capturing, collection_paused(), torch.cuda.use_mem_pool(self._pool, self._device):
            return lasting_copies(tensors)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        graph = torch.cuda.CUDAGraph()
        with (
            _capturing,
            collection_paused(),  # Collecting someone's old graph would invalidate the capture.
            torch.cuda.device(self._device),
            torch.cuda.stream(_capture_stream(self._device)),
            _own_cublas_workspace(),
        ):
            _begin(graph, self._pool.id)
            try:
                work()
            except BaseException:
                with contextlib.suppress(RuntimeError):  # The first error is the cause.
                    self._finish(graph)
                raise
            self._finish(graph)
        return graph.replay

    def nbytes(self) -> int:
        # Not `MemPool.snapshot`: in torch 2.11 it drops a reference to the pool's id, which
        # damages the heap once ids outgrow Python's shared small integers.
        made = torch.cuda.memory_stats_as_nested_dict(self._device)["reserved_bytes"]["all"]
        if made["allocated"] != self._measured_at:  # A snapshot lists every block of the process.
            own = (s for s in torch.cuda.memory_snapshot() if s["segment_pool_id"] == self._pool.id)
            self._measured_at, self._nbytes = made["allocated"], sum(s["total_size"] for s in own)
        return self._nbytes

    def release(self) -> None:
        if self._pool is not None:
            _awaiting_release.append((self._graphs, self._pool))
            self._graphs, self._pool = [], None
            _release_waiting_pools()

    def __del__(self) -> None:
        if torch is not None and _awaiting_release is not None:  # Gone at interpreter exit.
            self.release()

    def _finish(self, graph: torch.cuda.CUDAGraph) -> None:
        try:
            _end(graph)
        except RuntimeError:
            _failed_graphs.append(graph)
            self._recover()
            raise
        self._graphs.append(graph)

    def _recover(self) -> None:
        with contextlib.suppress(RuntimeError):  # Newer releases have already done this.
            torch._C._cuda_endAllocateToPool(self._device.index, self._pool.id)
            torch._C._cuda_releasePool(self._device.index, self._pool.id)
        # Only a capture that ends well takes the random generator out of capture mode.
        empty = torch.cuda.CUDAGraph()
        _begin(empty, None)
        _end(empty)


class CudaBackend:
    device_type = "cuda"

    def is_capturing(self) -> bool:
        if _awaiting_release:
            _release_waiting_pools()
        return torch._C._cuda_isCurrentStreamCapturing()

    def stream(self, device: torch.device) -> Hashable:
        return torch._C._cuda_getCurrentRawStream(device.index)

    def device_bytes(self, device: torch.device) -> int:
        return int(torch.cuda.get_device_properties(device).total_memory)

    def reserved_bytes(self, device: torch.device) -> int:
        stats = torch.cuda.memory_stats_as_nested_dict(device)
        return int(stats["reserved_bytes"]["all"]["current"])

    def stopwatch(self, device: torch.device) -> CudaStopwatch:
        return CudaStopwatch(device)

    def pool(self, device: torch.device) -> CudaPool:
        return CudaPool(device)


def _begin(graph: torch.cuda.CUDAGraph, pool: Any) -> None:
    # The generator's capture state is made here, and later captures must be able to update it.
    with torch.inference_mode(False), torch.no_grad():
        # Not `torch.cuda.graph`, which synchronises and empties the allocator's cache.
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")


def _end(graph: torch.cuda.CUDAGraph) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The CUDA Graph is empty")  # Views launch nothing.
        graph.capture_end()


def _release_waiting_pools() -> None:
    if torch._C._cuda_isCurrentStreamCapturing() or not _capturing.acquire(blocking=False):
        return
    try:
        while _awaiting_release:
            graphs, pool = _awaiting_release.pop()
            for graph in graphs:
                graph.reset()
            del pool  # Its destructor hands the memory back to the driver.
    finally:
        _capturing.release()


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextlib.contextmanager
def _own_cublas_workspace() -> Iterator[None]:
    """A workspace shared by the stream's graphs would be freed with the first one dropped."""
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
