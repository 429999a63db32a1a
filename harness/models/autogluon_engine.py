"""Runs any AutoGluon model through tabarena's runner."""

import contextlib
import gc
import importlib.metadata
import os
import shlex
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.assets.outside import imports
from harness.config.models import spec_for
from harness.dataset import Dataset, task_of
from harness.engine import Setup
from harness.errors import InputError, first_line
from harness.models import splits
from harness.models.requests import Requests
from harness.processes import logged
from harness.profiling.labels import Labels
from harness.schema import GraphMode, Protocol
from harness.upstream import runner

if TYPE_CHECKING:
    from harness.models.module_graphs import ModuleGraphs

_FRAMEWORK = ("autogluon.core", "autogluon.common")
_COMMON = {"numpy", "packaging", "pandas", "psutil", "scipy"}
_WARM_UP = ((240, 1),)
# Where pip knows a package by another name than Python does.
_PIP_NAMES = {"sklearn": "scikit-learn", "interpret": "interpret-core"}


class AutoGluonEngine:
    """A subclass says which model, and with which parameters."""

    requirements: Sequence[str] = ()
    """What installs the model, where that is known."""
    reads_own_columns = False
    """Whether the model gets the user's table in place of AutoGluon's features."""
    warm_up_on_a_gpu: Sequence[tuple[int, int]] = ((240, 3),)
    """Rows and calls, the same for every variant. The third call reaches a capture."""

    def load(self) -> tuple[Any, dict[str, Any]]:
        """A model class or its configs, and its parameters."""
        raise NotImplementedError

    def __init__(self, setup: Setup, device: str) -> None:
        self.settings: Any
        self.settings, self.on_gpu = setup.model, device == "cuda"
        self._cache, self._protocol = setup.cache, setup.protocol
        self._open: splits.Splits | Requests | None = None
        self._graphs = _graphs_of(setup)
        cpus = int(os.environ.get("OMP_NUM_THREADS", "1"))
        with self._naming_what_is_missing():
            configs, params = self.load()
            model = getattr(configs, "model_cls", configs)
            self._problem_types = model.supported_problem_types()
            kinds = [Protocol.OUTER]  # First in any case: a bag hides a fold's error.
            kinds += [Protocol.BAGGED] * (setup.protocol == Protocol.BAGGED)
            experiments = {
                protocol: runner.Experiment(configs, params, cpus, int(self.on_gpu), protocol)
                for protocol in kinds
            }
            with logged("Warming up"):
                for self._experiment in experiments.values():
                    if self.reads_own_columns:
                        self._experiment.skip_feature_generator()
                    if self._graphs:
                        self._experiment.after_each_fit(self._graphs.after_fit)
                    self._warm_up()
        self._imported = _libraries(model, spec_for(self.settings).modules)
        gc.collect()  # Otherwise a full collection of the imports' objects lands in a timed split.
        gc.freeze()

    def describe(self) -> dict[str, Any]:
        described = {"device": "CPU", "protocol": self._protocol, "packages": self._packages()}
        if self._has_used_gpu():
            torch = sys.modules["torch"]
            described |= {"device": torch.cuda.get_device_name(), "torch": str(torch.__version__)}
        return described

    def open(self, dataset: Dataset) -> None:
        if not self._predicts(dataset.problem_type):
            other = {"regression": "classification"}.get(dataset.problem_type, "regression")
            raise InputError(
                f"it cannot predict {dataset.name}, a {dataset.problem_type} table. "
                f"Give subset={other}, or datasets=."
            )
        if limits := self._experiment.exceeded_limits(dataset):
            raise InputError(
                f"TabArena does not run it on {dataset.name}, which is outside its limits "
                f"({limits}). Give subset=tabpfn or subset=tabicl, or datasets=."
            )
        self._open = splits.of_dataset(dataset, self._cache, self._experiment, self._graphs)

    def run_split(self, position: int) -> tuple[dict[str, Any], np.ndarray]:
        assert self._open is not None
        measured, predictions = self._open.answer(position)
        keeps_its_fit = isinstance(self._open, Requests)
        if not keeps_its_fit:
            gc.collect()  # The next fit takes this one's graphs over only once its model is gone.
        if self._has_used_gpu():  # The peak is reset before the fit.
            measured["peak_memory_bytes"] = sys.modules["torch"].cuda.max_memory_allocated()
            if not keeps_its_fit:
                sys.modules["torch"].cuda.empty_cache()
        return measured, predictions

    def close(self) -> dict[str, Any]:
        self._open = None
        graphs = self._graphs.close() if self._graphs else {}
        gc.collect()
        return graphs

    def labels(self) -> Labels:
        return Labels(runner.PHASES, runner.STAGES)

    def _predicts(self, problem_type: str) -> bool:
        is_set_up = task_of(problem_type) in spec_for(self.settings).tasks
        return is_set_up and problem_type in (self._problem_types or [problem_type])

    def _has_used_gpu(self) -> bool:
        """A forest on a node with GPUs must not be reported under the card's name."""
        torch = sys.modules.get("torch")
        return bool(self.on_gpu and torch and torch.cuda.max_memory_allocated())

    def _warm_up(self) -> None:
        for problem_type in filter(self._predicts, ("binary", "regression")):
            try:
                for rows, calls in self.warm_up_on_a_gpu if self.on_gpu else _WARM_UP:
                    self._call_on_a_sample(problem_type, rows, calls)
            except (ImportError, InputError):
                raise
            except Exception as error:
                # scikit-learn's error for a bad parameter is a TypeError. After any other, it may
                # well fit the real tables: some want counts, more rows, or their own columns.
                if isinstance(error, TypeError):
                    raise InputError(f"{first_line(error)}. Check model.params.") from error
                traceback.print_exc()

    def _call_on_a_sample(self, problem_type: str, rows: int, calls: int) -> None:
        self._open = splits.of_sample(problem_type, rows, rows // 4, self._experiment, self._graphs)
        for _ in range(calls):
            self.run_split(0)
        self.close()

    def _packages(self) -> dict[str, str]:
        found = {}
        for name in [*self._imported, "autogluon.tabular", "sklearn", "tabarena"]:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError, ValueError):
                found[_PIP_NAMES.get(name, name)] = importlib.metadata.version(
                    _PIP_NAMES.get(name, name)
                )
        return found

    @contextlib.contextmanager
    def _naming_what_is_missing(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            cause: BaseException | None = error  # AutoGluon wraps it in advice of its own.
            while cause and not isinstance(cause, ModuleNotFoundError):
                cause = cause.__cause__ or cause.__context__
            if not isinstance(cause, ModuleNotFoundError) or not cause.name:
                raise InputError(f"it does not import ({first_line(error)}).") from error
            name = cause.name.partition(".")[0]
            wanted = self.requirements or [_PIP_NAMES.get(name, name)]
            command = shlex.join([sys.executable, "-m", "pip", "install", *wanted])
            raise InputError(
                f"it needs {name}, which is missing. Install it with `{command}`."
            ) from error


def _graphs_of(setup: Setup) -> "ModuleGraphs | None":
    if setup.graph == GraphMode.NONE and not setup.fused:
        return None
    from harness.models.module_graphs import ModuleGraphs  # Late, since it imports torch.

    return ModuleGraphs(setup.fused)


def _libraries(model: type, modules: Sequence[str]) -> list[str]:
    """Those that the model's own files name, and that its warm-up has imported."""
    own = (each.__module__ for each in model.__mro__[:-1])
    files = (sys.modules[name].__file__ for name in own if not name.startswith(_FRAMEWORK))
    named = {name for file in files if file for name in imports(Path(file))}
    named |= {module.partition(".")[0] for module in modules}
    return sorted(named.intersection(sys.modules) - _COMMON)
