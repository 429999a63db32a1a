"""An engine that needs no torch, keeps a journal, and fails as $FAKE_ENGINE says."""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np


class FakeEngine:
    def __init__(self, setup, device):
        self.script = json.loads(os.environ["FAKE_ENGINE"])
        self.setup, self.gpu = setup, os.environ["CUDA_VISIBLE_DEVICES"]
        seen = {name: os.environ.get(name) for name in ("OMP_NUM_THREADS", "MY_VARIABLE")}
        seen_by = {"python": sys.executable, "compiled": os.environ["TORCHINDUCTOR_CACHE_DIR"]}
        self.note(
            "start", model=vars(setup.model), env=seen, has_source=bool(setup.source), **seen_by
        )
        if self.gpu in self.script.get("dead_gpus", ()):
            raise RuntimeError("CUDA error: no device")

    def describe(self):
        weights = {"classification": self.script.get("weights", "0" * 64)}
        return {"device": self.script.get("card", "Fake"), "weights_sha256": weights}

    def open(self, dataset):
        self.dataset = dataset
        if meeting := self.script.get("meeting"):
            (Path(meeting) / f"{self.setup.name}.opening").touch()
            while len(list(Path(meeting).glob("*.opening"))) < 2:
                time.sleep(0.01)

    def run_split(self, position):
        self.note("begin", dataset=self.dataset.name, position=position)
        failures = Path(self.script["journal"]).parent / "run" / "failures"
        while self.gpu == self.script.get("waits_for_retirement") and not any(
            "retired" in each.read_text() for each in failures.glob("*.json")
        ):
            time.sleep(0.01)
        predictions = np.linspace(
            1, 2 + position, self.dataset.splits[position].n_test, dtype=np.float32
        )
        if self.gpu in self.script.get("bad_gpus", ()):
            raise RuntimeError("CUDA error: uncorrectable ECC error")
        if position == 1 and self.setup.name != "eager":
            self.misbehave(self.script.get("faults", {}).get(self.dataset.name), predictions)
        self.note("end", dataset=self.dataset.name, position=position)
        seconds = (1 + position / 100) * self.script.get("seconds", {}).get(self.setup.name, 1)
        code = self.package_on(self.dataset.name)
        if code.get("CRASH"):
            raise RuntimeError("planted")
        seconds *= code.get("SLOWDOWN", 1) * np.random.lognormal(0, self.script.get("noise", 0))
        predictions *= code.get("SCALE", 1)
        predictions += code.get("SHIFT", 0) + code.get("NOISE", 0) * np.random.random()
        if self.dataset.rows > self.script.get("max_rows", {}).get(self.setup.name, np.inf):
            raise MemoryError("CUDA out of memory")
        fit_s = self.script.get("fit_seconds", {}).get(self.setup.name, 0.0)
        times = {"time_train_s": fit_s, "time_infer_s": seconds}
        if peak := self.script.get("memory", {}).get(self.setup.name):
            times["peak_memory_bytes"] = peak * code.get("MEMORY", 1)
        return {"metric": "rmse", "metric_error": code.get("ERROR", 0.5), **times}, predictions

    def package_on(self, table):
        """The constants of the package under test. With ONLY_ON, its noise alone is everywhere."""
        package = self.setup.source and sys.modules.get(self.setup.source.module)
        code = {} if not package or self.script.get("ignores_package") else vars(package)
        return code if code.get("ONLY_ON", table) == table else {"NOISE": code.get("NOISE", 0)}

    def close(self):
        passed = {"part": "network", "layout": "any", "state": "bypassed", "reason": "", "calls": 3}
        bypassed = self.setup.graph != "none" and self.dataset.name in self.script.get("bypass", ())
        fusion = self.script.get("fusion") if self.setup.fused else None
        return {"layouts": [passed] * bypassed, "held_bytes": 0, "fusion": fusion}

    def misbehave(self, fault, predictions):
        marker = Path(self.script["journal"]).with_suffix(".crashed")
        if fault == "crash" or (fault == "crash once" and not marker.exists()):
            marker.touch()
            os.kill(os.getpid(), signal.SIGSEGV)
        elif fault == "hang":
            marker.with_suffix(".hung").touch()
            threading.Event().wait()
        elif fault == "memory":
            raise MemoryError("CUDA out of memory")
        elif fault == "nan":
            predictions[0] = np.nan
        elif fault == "one bit":
            predictions.view(np.uint32)[0] ^= 1

    def note(self, event, **fields):
        entry = {"event": event, "variant": self.setup.name, "gpu": self.gpu, "pid": os.getpid()}
        with Path(self.script["journal"]).open("a") as journal:
            journal.write(json.dumps(entry | fields) + "\n")
        if Path(self.script["journal"]).read_text().count("\n") >= self.script.get(
            "hold_at", np.inf
        ):
            threading.Event().wait()
