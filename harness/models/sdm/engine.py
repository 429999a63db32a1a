"""Runs one variant of a model of structured-data-models, split by split."""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from harness.acceleration.compiler import NO_COMPILER
from harness.acceleration.conditions import triton_lacks
from harness.acceleration.upstream import recipe
from harness.acceleration.upstream.misfit import Misfit, is_ours
from harness.dataset import TARGET, Dataset
from harness.engine import Setup, Weights
from harness.errors import InputError, first_line
from harness.models import samples, splits
from harness.models.requests import Requests
from harness.models.sdm import Inference, Settings
from harness.models.sdm.adapter import Adapter
from harness.models.sdm.graphs import Graphs
from harness.models.sdm.predictor import Predictor
from harness.processes import logged
from harness.profiling.labels import Labels
from harness.schema import GraphMode, Protocol
from harness.upstream import runner, sdm
from harness.upstream.networks import weights_sha256
from harness.upstream.runner import Experiment

# Rows and calls. Repeats reach a capture and a replay; larger tables load other kernels.
_WARM_UP = {"cuda": ((211, 5), (3001, 1), (13001, 1)), "cpu": ((31, 1),)}
# Large tables are cut into chunks, which take other paths through a block. So is a small one,
# given so few bytes for a chunk.
_CHUNKED_ROWS, _CHUNK_BYTES = 211, (4_500_000, 2_300_000, 1_100_000)
_WARM_UP_OF_A_BAG = ((61, 1),)
_CHECK_ROWS, _CHECK_QUERIES = 31, 7
_CALLS_TO_A_REPLAY = 4


class SdmEngine:
    @staticmethod
    def build(task: str, settings: Settings, weights: Weights, device: torch.device) -> Any:
        raise NotImplementedError

    @staticmethod
    def batch_size(
        model: Any, context: Any, target: Any, estimators: int, memory: int
    ) -> int | str:
        """How many estimators run at once in `memory` bytes."""
        raise NotImplementedError

    def __init__(self, setup: Setup, device: str) -> None:
        assert setup.weights is not None and isinstance(setup.model, Settings)
        self._cache, self._settings = setup.cache, setup.model
        self._open: splits.Splits | Requests | None = None
        self._on_gpu = device == "cuda"
        if self._on_gpu and not torch.cuda.is_available():
            raise OSError(f"torch {torch.__version__} cannot use this GPU; gpus=[] runs on the CPU")
        if self._on_gpu and triton_lacks() == NO_COMPILER:  # The model's own norm needs it too.
            raise InputError(f"{NO_COMPILER}.")
        _check_attention(setup.model, self._on_gpu)
        self._device = torch.device("cuda", 0) if self._on_gpu else torch.device("cpu")
        self._replays = self._on_gpu and setup.graph != GraphMode.NONE
        with _refusing("the adapter does not fit its API", "Adapt harness/upstream/sdm.py."):
            self._models = {
                task: self.build(task, setup.model, setup.weights, self._device)
                for task in setup.weights.tasks
            }
            self._graphs = Graphs(setup.graph, self._models, setup.fused)
            self._predictor = Predictor(setup.model, self._device, self._graphs, self.batch_size)
            with logged("Compiling and checking the fused kernels"):
                self._predictor.prepare_kernels()
            with logged("Checking the way to predict"):
                self._check_way()
            self._protocol: str = Protocol.OUTER
            self._experiment = self._new_experiment()
            with logged("Warming up"):
                self._warm_up(_WARM_UP[self._device.type])
                for nbytes in _CHUNK_BYTES if self._on_gpu else ():
                    with sdm.chunks_of(nbytes, self._device):
                        self._warm_up(((_CHUNKED_ROWS, 1),), announced=1)
                self._protocol = setup.protocol
                if setup.protocol == Protocol.BAGGED:
                    self._experiment = self._new_experiment()
                    self._warm_up(_WARM_UP_OF_A_BAG)
        # Otherwise a full collection of the imports' objects lands in some timed split.
        gc.collect()
        gc.freeze()

    def describe(self) -> dict[str, Any]:
        described: dict[str, Any] = {
            "device": "CPU",
            "torch": str(torch.__version__),
            "weights_sha256": {t: weights_sha256(model) for t, model in self._models.items()},
            "checks_ways": True,
            "protocol": self._protocol,
        }
        if self._on_gpu:
            card = torch.cuda.get_device_properties(self._device)
            described |= {"device": card.name, "device_bytes": card.total_memory}
        return described

    def open(self, dataset: Dataset) -> None:
        self._open = splits.of_dataset(dataset, self._cache, self._experiment, self._graphs)

    def run_split(self, position: int) -> tuple[dict[str, Any], np.ndarray]:
        assert self._open is not None
        measured, predictions = self._open.answer(position)
        self._graphs.check_fit()
        measured["estimator_batch_size"] = self._predictor.batch_size
        if self._on_gpu:
            # The peak is reset before the fit, so this covers the fit and the prediction.
            measured["peak_memory_bytes"] = torch.cuda.max_memory_allocated()
        if isinstance(self._open, Requests):
            return measured, predictions
        self._forget_fit()  # Or the next fit would pay for freeing this one's key/value cache.
        if self._on_gpu:
            _free_cached_memory()  # The next variant's turn gets the whole card.
            measured["idle_memory_bytes"] = torch.cuda.memory_reserved()
        return measured, predictions

    def _forget_fit(self) -> None:
        self._predictor.forget_fit()
        for model in self._models.values():
            model.clear()

    def close(self) -> dict[str, Any]:
        graphs = self._graphs.close()
        self._open = None
        self._forget_fit()
        gc.collect()
        if self._on_gpu:
            _free_cached_memory()
        return graphs

    def labels(self) -> Labels:
        kinds = {type(model) for model in self._models.values()}
        return Labels(runner.PHASES, [*runner.STAGES, *sdm.stages(kinds), *recipe.STAGES])

    def check_ways(self) -> list[dict[str, Any]]:
        checks = []
        for way in (way for way in Inference if way != self._settings.inference):
            for name, (classes, untidy) in samples.CHECKED.items():
                if ("regression" if classes is None else "classification") not in self._models:
                    continue
                check: dict[str, Any] = {"inference": way, "table": name}
                try:
                    for calls_left in range(_CALLS_TO_A_REPLAY if self._replays else 1, 0, -1):
                        self._graphs.expect(100 * calls_left, name)
                        check["predictions"] = self._sample(way, classes, untidy).ravel().tolist()
                except Exception as error:
                    check |= {"predictions": None, "error": first_line(error)}
                checks.append(check)
                self._graphs.clear()
        self.close()
        return checks

    def _sample(self, way: str, classes: int | None, untidy: bool = True) -> np.ndarray:
        features = samples.sample_table(_CHECK_ROWS, classes, untidy)
        target, query = features.pop(TARGET), features[:_CHECK_QUERIES]
        context = features[_CHECK_QUERIES:], target[_CHECK_QUERIES:]
        return self._predictor.fit(*context, classes, way)(query)

    def _check_way(self) -> None:
        """`fitted_recipe` stands in for the model's own call, so it must give that call's bits."""
        way, mend = self._settings.inference, "Give model.inference=stateless."
        if way == Inference.STATELESS:
            return
        for task in self._models:
            classes = None if task == "regression" else 2
            stateless = self._sample(Inference.STATELESS, classes)
            with _refusing(f"model.inference={way} does not fit its API", mend):
                predicted = self._sample(way, classes)
            if way == Inference.FITTED_RECIPE and predicted.tobytes() != stateless.tobytes():
                raise InputError(
                    f"model.inference={way} gives other bits than its own call. {mend}"
                )
        self.close()

    def _new_experiment(self) -> Experiment:
        options: dict[str, Any] = {"predictor": self._predictor}
        if self._protocol == Protocol.BAGGED:
            options["ag_args_ensemble"] = {"refit_folds": True}  # As on the leaderboard.
        resources = torch.get_num_threads(), int(self._on_gpu)
        return Experiment(Adapter, options, *resources, self._protocol)

    def _warm_up(self, sizes: tuple[tuple[int, int], ...], announced: int = 30) -> None:
        """The same calls for every variant."""
        for task in self._models:
            for rows, calls in sizes:
                self._open = splits.of_sample(
                    task, rows, rows // 3, self._experiment, self._graphs, announced
                )
                for _ in range(calls):
                    self.run_split(0)
                self.close()


@contextlib.contextmanager
def _refusing(what: str, mend: str) -> Iterator[None]:
    """The errors of code that meets another API than it expects, unless a bug of ours did."""
    try:
        yield
    except (Misfit, TypeError, AttributeError, LookupError, ImportError, NameError) as error:
        if not isinstance(error, Misfit) and is_ours(error):
            raise
        raise InputError(f"{what} ({first_line(error)}). {mend}") from error


def _check_attention(settings: Settings, on_gpu: bool) -> None:
    """torch would quietly take another kernel, and the report would name the wrong one."""
    if settings.attention == "cudnn" and not on_gpu:
        raise InputError("model.attention=cudnn needs a GPU. Give model.attention=auto.")
    if settings.attention != "auto" and on_gpu and settings.precision_on(on_gpu) == "fp32":
        raise InputError(
            f"model.attention={settings.attention} needs model.precision=fp16 or bf16."
        )


def _free_cached_memory() -> None:
    # After a capture, cuBLAS takes a new workspace out of a large cached block, and holds it all.
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    square = torch.ones(16, 16, device="cuda", dtype=torch.half)
    torch.addmm(square[0], square @ square, square).cpu()  # No timed call pays for the new one.
