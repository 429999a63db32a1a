import functools
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import hydra
import numpy as np
import pandas as pd
import pytest
from hydra.core.config_store import ConfigStore

from harness.assets.sources import Sources
from harness.cli import main
from harness.reporting import plots
from harness.store.folder import RunFolder
from harness.store.loading import load_run
from tests.harness.repositories import Repository

FAKE = [
    "model.engine=tests.harness.fake_engine.FakeEngine",
    "model.weights=seeded",
    "references=false",
]


@pytest.fixture(autouse=True)
def few_bootstrap_rounds(monkeypatch):
    monkeypatch.setattr("harness.scores.elo._BOOTSTRAP_ROUNDS", 5)


@pytest.fixture(autouse=True, scope="session")
def configs_composed_once():
    """Hydra takes longer than a fake run does, and most tests ask it for the same config."""
    compose, known = hydra.compose, {}

    def remembering(name, overrides):
        key = repr((name, overrides, ConfigStore.instance().repo["schema.yaml"].node))
        if key not in known or "hydra.searchpath" in key:  # A test may change its own files.
            known[key] = compose(name, overrides)
        return known[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hydra, "compose", remembering)
        yield


@pytest.fixture(autouse=True)
def private_caches(tmp_path, monkeypatch):
    for name in (
        "HARNESS_CACHE",
        "OPENML_CACHE_DIR",
        "TABARENA_CACHE",
        "HF_HUB_CACHE",
        "XDG_CONFIG_HOME",
    ):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", os.environ["HF_HUB_CACHE"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


class Lab:
    """Small tables, the fake engine, and the command line to run them with."""

    def __init__(self, folder, monkeypatch, capsys):
        self.folder, self.monkeypatch, self.capsys = folder, monkeypatch, capsys
        self.out, self.manifest = folder / "run", folder / "manifest.csv"
        self.cache, self.output = Path(os.environ["HARNESS_CACHE"]), ""
        self.tables("a", "b")
        self.script()

    def tables(self, *names):
        for index in range(len(names)):
            values = np.random.default_rng(index).normal(size=(30 + 3 * index, 3))
            pd.DataFrame(values, columns=["p", "q", "y"]).to_csv(
                self.folder / f"{index}.csv", index=False
            )
        files = [f"{index}.csv" for index in range(len(names))]
        pd.DataFrame({"name": names, "file": files, "target": "y"}).to_csv(
            self.manifest, index=False
        )

    def script(self, **behaviour):
        behaviour["journal"] = str(self.folder / "journal.jsonl")
        self.monkeypatch.setenv("FAKE_ENGINE", json.dumps(behaviour))

    def gpus(self, count, processes=0, memory=0):
        """A stand-in for nvidia-smi."""
        tool = self.folder / "bin" / "nvidia-smi"
        tool.parent.mkdir(exist_ok=True)
        tool.write_text(
            f'#!/bin/sh\ncase "$1" in\n*index) seq 0 {count - 1};;\n*pid) seq {processes};;\n'
            f'*memory*) echo "{memory}, 0";;\n*bus_id) echo "00000000:${{2#*=}}A:00.0";;\n'
            "*) echo 580.1;;\nesac\n"
        )
        tool.chmod(0o755)
        self.monkeypatch.setenv("PATH", f"{tool.parent}:{os.environ['PATH']}")
        self.monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def arguments(self, *overrides):
        suite = ["suite=files", f"suite.manifest={self.manifest}", "suite.repeats=1"]
        return ["run", *suite, *FAKE, "candidates=[graph]", f"out={self.out}", *overrides]

    def harness(self, *arguments):
        status = main([str(argument) for argument in arguments])
        self.stdout, stderr = self.capsys.readouterr()
        self.output = self.stdout + stderr
        return status

    def run(self, *overrides):
        return self.harness(*self.arguments(*overrides))

    def on_refs(self, command, repo, *words):
        """`words` are the refs, then further overrides."""
        refs = [word for word in words if "=" not in word]
        shared = [word for word in self.arguments()[1:] if not word.startswith("candidates")]
        return self.harness(command, "--repo", repo, *refs, *shared, *words[len(refs) :])

    def report(self, out=None):
        return (Path(out or self.out) / "report.md").read_text()

    def start(self, *overrides, **options):
        command = [sys.executable, "-m", "harness", *self.arguments(*overrides)]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
        )

    def load(self):
        return load_run(RunFolder(self.out))

    def summary(self, out=None):
        return json.loads((Path(out or self.out) / "summary.json").read_text())

    def journal(self, event=None):
        path = self.folder / "journal.jsonl"
        entries = map(json.loads, path.read_text().splitlines() if path.exists() else [])
        return [entry for entry in entries if event in (None, entry["event"])]

    def forget(self):
        (self.folder / "journal.jsonl").unlink(missing_ok=True)

    def datasets_run(self):
        return {entry["dataset"] for entry in self.journal("begin")}

    def wait_for(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.fixture
def lab(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(plots, "figures", lambda run, summary: ())  # test_report.py draws them.
    return Lab(tmp_path, monkeypatch, capsys)


@pytest.fixture
def repo(lab):
    lab.tables("a")
    return Repository(lab.folder / "repo")


@pytest.fixture
def quick_builds(monkeypatch):
    """Where the commits are under test and pip is not, a `Repository` is built by copying."""
    install = Sources._install

    def copy(self, label, target, *what, **variables):
        project = Path(what[-1])
        if (project / "pyproject.toml").read_text() != Repository.PROJECT:
            return install(self, label, target, *what, **variables)
        shutil.copytree(project / "sdm", target / "sdm")
        (about := target / "structured_data_models-0.3.0.dist-info").mkdir()
        return (about / "METADATA").write_text("Name: structured-data-models\nVersion: 0.3.0\n")

    monkeypatch.setattr(Sources, "_install", copy)


@pytest.fixture(scope="module")
def thin_networks():
    """Where the recipe or the plumbing is under test, a network of one layer will do."""
    import sdm.models.kumo.tabular.model as kumo
    import sdm.models.tabiclv2.model as tabicl

    thin = {"num_embedding_layers": 1, "num_icl_layers": 1, "num_inducing_points": 8}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(kumo.MODEL_KWARGS, "small", {**kumo.MODEL_KWARGS["small"], **thin})
        patch.setattr(tabicl, "_TabICLv2", functools.partial(tabicl._TabICLv2, **thin))
        yield
