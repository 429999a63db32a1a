"""`harness.accelerate`, as the model's users call it."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sdm
import torch

from graphcache.tensors import rebuild
from harness import accelerate
from harness.engine import Weights
from harness.upstream.sdm import build
from tests.graphcache.support import Always, assert_same_bits, backend_for

pytestmark = pytest.mark.usefixtures("thin_networks")
MODELS = {"KumoTabular": {"size": "small"}, "TabICLv2": {}}
OPTIONS = {"num_estimators": 4, "estimator_batch_size": 4}
STYPES = {"size": "numerical", "town": "categorical", "grade": "categorical"}


def pair(name, task, device):
    model = build(name, task, Weights("seeded", 0), torch.device(device), **MODELS[name])
    twin = copy.deepcopy(model)
    return model, twin, accelerate(model, policy=Always(), backend=backend_for(device))


def tables(seed, task, device, rows=24, towns=("Zug", "Köln", "arles", "Ayr")):
    random = np.random.default_rng(seed)

    def levels(names):
        return pd.Categorical(random.permutation(np.resize(names, rows)), names)

    frame = pd.DataFrame(
        {"size": random.normal(size=rows), "town": levels(towns), "grade": levels([3, 1])}
    )
    frame["y"] = random.normal(size=rows) if task == "regression" else levels(["no", "10", "9"])
    target = {"y": "numerical" if task == "regression" else "categorical"}
    return [
        sdm.TableTensor.from_pandas(frame, stypes, device=device) for stypes in (STYPES, target)
    ]


def seeded(device):
    return {**OPTIONS, "generator": torch.Generator(device).manual_seed(0)}


def assert_same_table(found, expected):
    assert (type(found), found.columns) == (type(expected), expected.columns)
    assert_same_bits(found.numerical, expected.numerical)


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("name", MODELS)
def test_calls_fits_and_predictions_with_text_replay_and_keep_their_bits(device, name, task):
    model, twin, handle = pair(name, task, device)
    for seed in range(3):
        context = tables(seed, task, device)
        query, _ = tables(9 + seed, task, device, 8, ("Ayr", "Unseen", "Zug"))
        with torch.autocast(device, torch.float16, enabled=device == "cuda"):
            assert_same_table(*(m(*context, query, **seeded(device)) for m in (model, twin)))
            for each in (model, twin):
                each.fit(*context, **seeded(device))
            assert_same_table(model.predict(query), twin.predict(query))
    stats = handle.stats()
    assert [[s.replays for s in stats[part]] for part in ("call", "cached predict")] == [
        [1],
        [1],
    ], stats
    assert not any(
        isinstance(vars(each).get("forward"), type(handle.caches["call"]))
        for each in twin.modules()
    )
    handle.remove()
    assert vars(model).keys() == vars(twin).keys()
    with torch.autocast(device, torch.float16, enabled=device == "cuda"):
        assert_same_table(model.predict(query), twin.predict(query))


@pytest.mark.parametrize("classes", [3, 12])
@pytest.mark.parametrize("name", MODELS)
def test_the_fit_of_a_key_value_cache_replays(device, name, classes):
    model, twin, handle = pair(name, "classification", device)
    for seed in range(4):
        x = torch.randn(36, 3, generator=torch.Generator().manual_seed(seed)).to(device)
        y = sdm.TableTensor.from_tensor((torch.arange(36, device=device)[:, None] + seed) % classes)
        generators = []
        with torch.autocast(device, torch.float16, enabled=device == "cuda"):
            for each in (model, twin):
                each.fit(x, y, **(options := seeded(device)))
                generators.append(options["generator"].get_state())
            assert_same_table(model.predict(x[:5]), twin.predict(x[:5]))
        assert_same_bits(*generators)
    stats = handle.stats()
    assert stats["recipe fit"][0].replays == 2
    if (name, classes) != ("TabICLv2", 12):  # It then builds trees of classes on the host.
        assert stats["network fit (classification)"][0].replays == 3
    assert vars(model.models["classification"])["forward"] in handle.caches.values()


@pytest.mark.gpu
def test_a_fit_that_one_stream_copied_to_the_device_serves_another():
    model, twin, _ = pair("KumoTabular", "regression", "cuda")
    for seed in range(3):
        context = tables(seed, "regression", "cuda", rows=600)
        query, _ = tables(9, "regression", "cuda", 8)
        for each in (model, twin):
            each.fit(*context, **seeded("cuda"))
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**8)  # The copy waits behind it.
            first = model.predict(query)
        second = model.predict(query)
        torch.cuda.synchronize()
        for found in (first, second):
            assert_same_table(found, twin.predict(query))


def test_without_a_generator_the_draws_are_eagers_and_the_network_still_replays(device):
    model, twin, handle = pair("KumoTabular", "regression", device)
    x, y = torch.randn(20, 3, device=device), torch.randn(20, 1, device=device)
    for seed in range(3):
        found, expected = (
            (torch.manual_seed(seed), m(x, y, x[:4], **OPTIONS))[1] for m in (model, twin)
        )
        assert_same_table(found, expected)
    assert handle.stats()["network (regression)"][0].replays == 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_fitted_model_can_be_copied(duplicate):
    model, _, _ = pair("KumoTabular", "regression", "cpu")
    x, y = torch.randn(20, 3), torch.randn(20, 1)
    model.fit(x, y, **OPTIONS)
    assert_same_table(model.predict(x), duplicate(model).predict(x))


def test_misuse_keeps_its_errors():
    model, _, _ = pair("TabICLv2", "regression", "cpu")
    with pytest.raises(ValueError, match="already accelerated"):
        accelerate(model)
    with pytest.raises(TypeError, match="no torch module"):
        accelerate([2, 2])
    with pytest.raises(RuntimeError, match="not yet fitted"):
        model.predict(torch.ones(2, 2))
    model.fit(*tables(0, "regression", "cpu"))
    with pytest.raises(NotImplementedError, match="string categories"):
        model.predict(tables(0, "regression", "cpu", towns=(0, 1))[0])


def test_on_a_cpu_it_passes_through_and_imports_neither_tabarena_nor_hydra():
    code = """
import sys, torch, sdm.models
from harness import accelerate
model = sdm.models.KumoTabular(task="regression", size="small", pretrained=False)
handle = accelerate(model)
model.fit(torch.randn(9, 2), torch.randn(9, 1))
assert model.predict(torch.randn(3, 2)).shape == (3, 999) and handle.stats() == {}
assert not {"tabarena", "hydra", "omegaconf", "autogluon"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", code], check=True)


def test_a_prediction_with_no_graph_is_not_billed_for_the_replayed_fit(monkeypatch):
    _, _, handle = pair("KumoTabular", "regression", "cpu")
    built, real = [], rebuild.rebuild
    monkeypatch.setattr(rebuild, "rebuild", lambda *args: built.append(1) or real(*args))
    with torch.inference_mode():
        for seed in range(3):
            generator = torch.Generator().manual_seed(0)
            x, y = torch.randn(2, 20, 1, generator=torch.Generator().manual_seed(seed))
            fitted = handle.fit_recipe(x, y, 4, generator)
    assert handle.stats()["recipe fit"][0].replays == 1
    built.clear()
    assert (len(fitted.state.value.contexts), built) == (4, [])


def fit_and_predict(model, seed=0):
    model.fit(*tables(seed, "classification", "cpu"), **seeded("cpu"))
    return model.predict(tables(9, "classification", "cpu", 8)[0])


def test_a_shallow_copy_has_a_fit_of_its_own():
    model, twin, _ = pair("KumoTabular", "classification", "cpu")
    before = fit_and_predict(model)
    assert_same_table(fit_and_predict(copy.copy(model), 1), fit_and_predict(twin, 1))
    assert_same_table(model.predict(tables(9, "classification", "cpu", 8)[0]), before)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
@pytest.mark.slow
def test_a_copy_can_be_accelerated_and_replays_the_fit_that_it_came_with(duplicate):
    model, _, first = pair("KumoTabular", "classification", "cpu")
    expected, other = fit_and_predict(model), duplicate(model)
    handle = accelerate(other, policy=Always(), backend=backend_for("cpu"))
    for each in (other, other, other, model, model):
        assert_same_table(each.predict(tables(9, "classification", "cpu", 8)[0]), expected)
    assert [h.stats()["cached predict"][0].replays for h in (handle, first)] == [1, 1]
    handle.remove()
    assert "forward" in vars(model.models["classification"])


def test_a_recipe_execution_with_slots_is_fitted_and_replayed(monkeypatch):
    import sdm.models.base.icl
    from sdm.processing import execution

    names = "recipe", "_num_estimators", "_related_locations", "_related_processors", "_y_locations"
    body = {k: v for k, v in vars(execution.RecipeExecution).items() if "__" not in k[-2:]}
    body |= {"__slots__": names, "__init__": execution.RecipeExecution.__init__}
    slotted = type("RecipeExecution", (), body)
    for module in (execution, sdm.models.base.icl):
        monkeypatch.setattr(module, "RecipeExecution", slotted)
    model, twin, handle = pair("KumoTabular", "regression", "cpu")
    x, y = torch.randn(20, 3), torch.randn(20, 1)
    for each in (twin, model, model, model):
        each.fit(x, y, **seeded("cpu"))
    assert_same_table(model.predict(x), twin.predict(x))
    assert handle.stats()["recipe fit"][0].replays == 1


def test_our_own_bug_is_not_taken_for_a_change_in_the_package(monkeypatch):
    model, _, handle = pair("KumoTabular", "regression", "cpu")
    monkeypatch.setattr("harness.acceleration.replay.key_values.sdm.take_over", None)
    with pytest.raises(TypeError, match="not callable"):
        model.fit(torch.randn(20, 3), torch.randn(20, 1), **seeded("cpu"))
    assert handle.left_out == {}


def test_a_callers_mistake_costs_no_part():
    model, _, handle = pair("KumoTabular", "regression", "cpu")
    with pytest.raises(ValueError, match="matching row dimensions"):
        model.fit(torch.randn(20, 3), torch.randn(19, 1), **seeded("cpu"))
    for _ in range(3):
        model.fit(x=torch.randn(20, 3), y=torch.randn(20, 1), **seeded("cpu"))
    assert (handle.left_out, handle.stats()["network fit (regression)"][0].replays) == ({}, 2)


def test_a_model_without_the_usual_parts_is_left_as_it_was():
    model = build("KumoTabular", "regression", Weights("seeded", 0), "cpu", size="small")
    model.models = torch.nn.ModuleList(model.models.values())
    before = set(vars(model))
    with pytest.warns(UserWarning, match="all replay and fusion: .* dictionary of networks"):
        handle = accelerate(model)
    assert ("dictionary" in handle.misfit, handle.stats(), set(vars(model))) == (True, {}, before)
