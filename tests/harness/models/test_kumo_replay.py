"""The real recipe under guarded replay, on folds of equal shape made to differ."""

import functools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from graphcache.runtime.guarded_graph import GuardedGraph
from harness.acceleration import handle as accelerate
from harness.acceleration.replay.calls import CALL, RECIPE_FIT
from harness.engine import Weights
from harness.models.kumo.engine import KumoEngine
from harness.models.sdm import Settings, graphs
from harness.models.sdm.ways import WAYS
from harness.upstream import sdm
from tests.graphcache.support import Always, assert_same_bits, backend_for

ROWS, TRAIN = 48, 36
STYPES = {"a": "numerical", "b": "numerical", "c": "numerical", "level": "categorical"}


class Bench:
    def __init__(self, device, way):
        self.device = torch.device(device, 0) if device == "cuda" else torch.device(device)
        self.way = WAYS[way]
        self.plain, self.wrapped = (
            {
                task: KumoEngine.build(task, Settings(), Weights("seeded", 0), self.device)
                for task in ("classification", "regression")
            }
            for _ in range(2)
        )
        self.eager = graphs.Graphs("none", self.plain)
        with pytest.MonkeyPatch.context() as patch:
            always = functools.partial(
                accelerate.Accelerated, policy=Always(), backend=backend_for(device)
            )
            patch.setattr(accelerate, "Accelerated", always)
            self.full = graphs.Graphs("full", self.wrapped)
        self.first_phase = CALL if way == "stateless" else RECIPE_FIT

    def stats(self):
        return [
            s for h in self.full.accelerated.values() for s in h.caches[self.first_phase].stats()
        ]

    def predict(self, variant, frame, task, seed=0):
        stype = "numerical" if task == "regression" else "categorical"
        context, target, query = (
            sdm.to_table(frame[:TRAIN], STYPES, self.device),
            sdm.to_table(frame[:TRAIN], {"y": stype}, self.device),
            sdm.to_table(frame[TRAIN:], STYPES, self.device),
        )
        options = {"num_estimators": 4, "estimator_batch_size": 4}
        options["generator"] = generator = torch.Generator(self.device).manual_seed(seed)
        on_gpu = self.device.type == "cuda"
        with torch.inference_mode(), torch.autocast(self.device.type, torch.float16, on_gpu):
            out = self.way(variant, task, context, target, **options)(query)
        return out.numerical, out.columns["numerical"], generator.get_state()

    def check(self, frame, task="classification", seed=0):
        before = self.counts()
        expected = self.predict(self.eager, frame, task, seed)
        assert_same_bits(self.predict(self.full, frame, task, seed), expected)
        return " ".join(self.counts() - before)

    def counts(self):
        found = Counter()
        for s in self.stats():
            found.update(
                {"capture": s.capture_ms, "replay": s.replays, "guard failed": s.guard_failures}
            )
        return found

    def record(self, classes=3, task="classification"):
        self.full.clear()
        events = [self.check(table(seed, classes), task) for seed in range(3)]
        assert events[1:] == ["capture", "replay"], self.full.decisions()
        self.check(table(3, classes), task)
        cached = [layout for layout in self.full.decisions() if layout.state != "bypassed"]
        assert not [f"{layout.part}: {layout.reason}" for layout in cached if not layout.replays]


@pytest.fixture(scope="module", params=["fitted_recipe", "stateless"])
def bench(device, request, thin_networks):
    return Bench(device, request.param)


def table(seed, classes=3):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(ROWS, 3)), columns=["a", "b", "c"])
    frame["level"] = pd.Categorical(np.resize(random.permutation(3), ROWS), range(4))
    frame["y"] = pd.Categorical(np.resize(random.permutation(classes), ROWS), range(classes))
    return frame


def setting(rows, column, value):
    def edit(frame):
        frame.loc[rows, column] = value

    return edit


EDITS = {
    "a constant column": (setting(slice(TRAIN - 1), "b", 1.0), "guard failed"),
    "a column of NaN": (setting(slice(None), "c", np.nan), "guard failed"),
    "a missing category": (lambda f: setting(f.level == 1, "level", 0)(f), "guard failed"),
    "a new category": (setting(3, "level", 3), "guard failed"),
    "a missing class": (lambda f: setting(f.y == 1, "y", 0)(f), "guard failed"),
    "an unseen category": (setting(ROWS - 1, "level", 3), "replay"),
    "new NaNs": (setting([1, ROWS - 2], ["a", "level"], np.nan), "replay"),
    "new infinities": (setting([2, ROWS - 3], "a", [np.inf, -np.inf]), "replay"),
}


def edited(seed, *names):
    frame = table(seed)
    for name in names:
        EDITS[name][0](frame)
    return frame


def test_each_difference_between_folds(bench):
    bench.record()
    assert {name: bench.check(edited(9, name)) for name in EDITS} == {
        name: event for name, (_, event) in EDITS.items()
    }


@pytest.mark.slow
def test_any_mixture_of_differences(bench):
    bench.record()

    @settings(max_examples=8)
    @given(st.integers(0, 999), st.lists(st.sampled_from(list(EDITS)), max_size=3))
    def check(seed, names):
        bench.check(edited(seed, *names))

    check()


def test_ignoring_the_guards_gives_wrong_predictions(bench, monkeypatch):
    bench.record()
    monkeypatch.setattr(GuardedGraph, "_guards_hold", lambda self: True)
    with pytest.raises(AssertionError):
        bench.check(edited(9, "a constant column"))


@pytest.mark.slow
def test_more_than_ten_classes_and_another_seed(bench):
    bench.record(classes=12)
    bench.check(table(5, 12), seed=1)
    assert [stats.calls for stats in bench.stats()] == [4, 1]


@pytest.mark.slow
def test_regression_and_changed_weights(bench):
    bench.record(task="regression")
    before, *_ = bench.predict(bench.eager, table(0), "regression")
    for models in (bench.plain, bench.wrapped):
        for parameter in models["regression"].parameters():
            parameter.detach().mul_(1.1)
    assert bench.check(table(0), "regression") == "replay"
    assert not before.equal(bench.predict(bench.full, table(0), "regression")[0])
    for models in (bench.plain, bench.wrapped):
        models["regression"].half().float()
    bench.check(table(0), "regression")
    handle = bench.full.accelerated["regression"]
    assert (handle.stats().get("predict") or bench.stats())[0].state == "dropped"


def test_seeded_weights_give_predictions_that_depend_on_the_input(bench):
    first, second = (bench.predict(bench.eager, table(s), "classification")[0] for s in (0, 1))
    assert len(first.unique(dim=0)) == ROWS - TRAIN
    assert not first.equal(second)
