"""The three ways to predict, on both models with networks of one layer."""

import functools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from harness.dataset import TARGET
from harness.engine import Setup, Weights
from harness.errors import InputError
from harness.models import samples
from harness.models.kumo.engine import KumoEngine
from harness.models.sdm import Inference, Settings, adapter
from harness.models.sdm.graphs import Graphs
from harness.models.sdm.predictor import Predictor
from harness.models.tabiclv2.engine import TabICLv2Engine
from harness.upstream import sdm
from harness.upstream.runner import Experiment, Task

pytestmark = pytest.mark.usefixtures("thin_networks")
ENGINES = {"kumo": KumoEngine, "tabiclv2": TabICLv2Engine}


@functools.cache
def built(name, device):
    tasks = ("classification", "regression")
    return {
        t: ENGINES[name].build(t, Settings(), Weights("seeded", 0), torch.device(device))
        for t in tasks
    }


def fitted(name, device, way, classes, **settings):
    model = Settings(num_estimators=4, **settings)
    graphs = Graphs("none", built(name, device))
    predictor = Predictor(model, torch.device(device), graphs, ENGINES[name].batch_size)
    features = samples.sample_table(60, classes)
    target = features.pop(TARGET)
    return functools.partial(predictor.fit(features[10:], target[10:], classes, way), features[:10])


@pytest.mark.parametrize("classes", [None, 2, 12])
@pytest.mark.parametrize("name", ENGINES)
def test_the_fitted_recipe_has_the_stateless_calls_bits(device, name, classes):
    recipe, stateless, cached = (fitted(name, device, way, classes)() for way in Inference)
    assert recipe.tobytes() == stateless.tobytes()
    assert len(np.unique(recipe, axis=0)) == 10
    assert cached == pytest.approx(stateless, abs=0.05)


@pytest.mark.parametrize(
    ("way", "in_fit", "in_predict"),
    [
        ("fitted_recipe", ["recipe"], ["network"]),
        ("stateless", [], ["recipe", "network"]),
        ("kv_cache", ["recipe", "network"], ["network"]),
    ],
)
def test_what_falls_into_each_time(way, in_fit, in_predict, monkeypatch):
    from sdm.processing.execution import RecipeExecution

    events, fit = [], RecipeExecution.fit_transform
    monkeypatch.setattr(
        RecipeExecution, "fit_transform", lambda *a, **k: events.append("recipe") or fit(*a, **k)
    )
    network = sdm.network(built("kumo", "cpu")["regression"], "regression")
    with network.icl_block.register_forward_pre_hook(lambda *_: events.append("network")):
        predict = fitted("kumo", "cpu", way, None)
        assert events == in_fit
        predict()
    assert events == in_fit + in_predict


@pytest.mark.gpu
@pytest.mark.parametrize("way", Inference)
def test_the_fit_waits_for_the_device(way, monkeypatch):
    from harness.models.sdm.ways import WAYS

    real = WAYS[way]
    monkeypatch.setitem(WAYS, way, lambda *a, **k: (real(*a, **k), torch.cuda._sleep(10**9))[0])
    fitted("kumo", "cuda", way, 2)
    assert torch.cuda.current_stream().query()


def test_precision_and_attention_reach_the_network(device):
    seen = []

    def note(*_):
        half = torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)
        seen.append((half, torch.backends.cuda.cudnn_sdp_enabled()))

    network = sdm.network(built("kumo", device)["regression"], "regression")
    with network.icl_block.register_forward_pre_hook(note):
        fitted("kumo", device, "stateless", None, precision="bf16", attention="flash")()
        fitted("kumo", device, "stateless", None, precision="fp32")()
    assert seen == [(torch.bfloat16, False), (False, True)]


def start(tmp_path, **settings):
    model = Settings(num_estimators=2, **settings)
    return KumoEngine(Setup("x", "", tmp_path, model, weights=Weights("seeded", 0)), "cpu")


def test_a_source_that_does_not_fit_the_way_is_refused_with_the_override(tmp_path, monkeypatch):
    from sdm.models.base import ICLModel

    monkeypatch.setattr("gc.freeze", lambda: None)
    forward = ICLModel.forward

    @functools.wraps(forward)
    def changed(*args, **kwargs):
        out = forward(*args, **kwargs)
        return out.replace_blocks(numerical=out.numerical * 1.001)

    monkeypatch.setattr(ICLModel, "forward", changed)
    with pytest.raises(InputError, match=r"other bits .* model\.inference=stateless"):
        start(tmp_path)
    monkeypatch.delattr("sdm.processing.execution.RecipeExecution")
    with pytest.raises(InputError, match=r"does not fit .* model\.inference=stateless"):
        start(tmp_path)
    checks = start(tmp_path, inference="stateless").check_ways()
    assert {(c["inference"], "error" in c) for c in checks} == {
        ("fitted_recipe", True),
        ("kv_cache", False),
    }
    with pytest.raises(InputError, match="needs a GPU"):
        start(tmp_path, attention="cudnn")


def test_the_fits_garbage_is_collected_before_the_prediction(monkeypatch):
    events = []

    def fit(*_):
        return lambda rows: events.append("predict") or np.zeros(len(rows))

    monkeypatch.setattr(adapter, "gc", SimpleNamespace(collect=lambda: events.append("collect")))
    names = ["x", TARGET]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(12, len(names))), columns=names)
    task = Task(table, "regression", [(np.arange(8), np.arange(8, 12))])
    predictor = SimpleNamespace(fit=fit, settings=Settings(), forget_fit=lambda: None, fits=0)
    Experiment(adapter.Adapter, {"predictor": predictor}, 1, 0).run(task, 0)
    assert events == ["collect", "predict"]


@pytest.mark.parametrize(
    ("rows", "columns", "expected"), [(3000, 16, 8), (3001, 2, 1), (1000, 50, 8), (1000, 51, 1)]
)
def test_nvidias_rule_runs_one_estimator_at_a_time_on_larger_tables(rows, columns, expected):
    predictor = Predictor(Settings(estimator_batch_size="nvidia"), torch.device("cpu"), None, None)
    assert predictor._batch_size(None, torch.empty(rows, columns), None) == expected
