"""`accelerate` on the real estimators of tabpfn and tabicl."""

import copy
import functools
import pickle
import pkgutil

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_predict

from harness import accelerate
from harness.spec import spec_of
from tests.graphcache.support import Always, backend_for
from tests.harness.thin import SIZES

slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture(scope="module", params=SIZES)
def build(request, tmp_path_factory, device):
    pytest.importorskip(request.param)
    engine, folder = (
        pkgutil.resolve_name(spec_of(request.param).engine),
        tmp_path_factory.mktemp("w"),
    )

    def make(task="classification", kv_cache=False, **options):
        if not (path := folder / engine.seeded_file.format(task=task)).exists():
            engine.write_seeded(path, task, SIZES[request.param], 0)
        if request.param == "tabicl":  # It would take fp32 for so small a table.
            options["use_amp"] = device == "cuda"
        arguments = engine.arguments(path, kv_cache) | options
        return engine.estimators[task](device=device, n_estimators=2, **arguments)

    return make


def accelerated(estimator):
    return accelerate(estimator, policy=Always(), backend=backend_for(estimator.device), warn=False)


def table(seed, task="classification", rows=42):
    x = np.random.default_rng(seed).normal(size=(rows, 4))
    return x, np.arange(rows) % 3 if task == "classification" else x[:, 0] + x[:, 1]


def bits(estimator, x):
    return getattr(estimator, "predict_proba", estimator.predict)(x).tobytes()


def replays(handle):
    return sum(cache.replays for cache in handle.caches.values())


@pytest.mark.parametrize(
    ("task", "kv_cache"),
    [
        ("classification", False),
        ("regression", True),
        slow("classification", True),
        slow("regression", False),
    ],
)
def test_each_fit_keeps_the_graphs_and_the_bits(build, device, task, kv_cache):
    estimator, plain = build(task, kv_cache), build(task, kv_cache)
    handle = accelerated(estimator)
    for seed in range(5):
        (x, y), (query, _), before = table(seed, task), table(9 + seed, rows=7), replays(handle)
        assert bits(estimator.fit(x, y), query) == bits(plain.fit(x, y), query)
    assert replays(handle) > before, handle
    assert "graph" in str(handle) and "(2)" not in str(handle)
    if device == "cuda":
        assert ", attention" in str(handle), handle


def test_a_fitted_one_is_warmed_up_pickled_and_put_back(build):
    (x, y), plain = table(0), build(kv_cache=True)
    estimator = copy.deepcopy(plain.fit(x, y))
    handle = accelerated(estimator)
    with pytest.raises(ValueError, match="already accelerated"):
        accelerate(estimator)
    handle.warm_up(x[:2], rows=[3])
    before = replays(handle)
    assert bits(estimator, x[5:8]) == bits(plain, x[5:8])
    assert replays(handle) > before
    saved = pickle.dumps(estimator)
    assert b"harness.acceleration" not in saved and b"graphcache" not in saved
    assert bits(pickle.loads(saved), x[:4]) == bits(plain, x[:4])
    handle.remove()
    assert (type(estimator), handle.caches) == (type(plain), {})
    assert bits(estimator.fit(x, y), x[:4]) == bits(plain, x[:4])


@pytest.mark.slow
def test_clones_take_turns_with_the_graphs_unless_both_are_alive(build):
    (x, y), estimator, plain = table(0, rows=60), build(), build()
    handle, options = accelerated(estimator), {"cv": KFold(5), "method": "predict_proba"}
    found, expected = (cross_val_predict(each, x, y, **options) for each in (estimator, plain))
    assert found.tobytes() == expected.tobytes() and replays(handle) > 0
    first, second = clone(estimator).fit(x, y), clone(estimator).fit(*table(1))
    assert (bits(first, x), bits(second, x)) == (
        bits(plain.fit(x, y), x),
        bits(plain.fit(*table(1)), x),
    )
    assert "(2)" in str(handle)


@pytest.mark.slow
def test_a_fit_with_other_weights_gets_no_earlier_graph(build, tmp_path):
    import torch

    (x, y), estimator = table(0), build()
    accelerated(estimator)
    first = [bits(estimator.fit(x, y), x) for _ in range(5)][-1]
    checkpoint = torch.load(estimator.model_path, weights_only=False)
    for weight in checkpoint["state_dict"].values():
        weight *= 1.25 if weight.dim() == 2 and weight.is_floating_point() else 1
    torch.save(checkpoint, path := tmp_path / estimator.model_path.name)
    found = bits(estimator.set_params(model_path=path).fit(x, y), x)
    assert first != found == bits(build(model_path=path).fit(x, y), x)
