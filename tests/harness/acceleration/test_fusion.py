"""Fusion on whole models gives the same bits."""

import copy
import pickle

import numpy as np
import pytest
import torch

from harness import accelerate
from harness.acceleration.fusion import Fusion
from harness.dataset import TARGET
from harness.models import samples
from harness.models.sdm import Inference, Settings
from harness.models.sdm.graphs import Graphs
from harness.models.sdm.predictor import Predictor
from tests.graphcache.support import Always, assert_same_bits, backend_for
from tests.harness.acceleration.small_networks import FIRST_BLOCK, predict, wide

gpu = pytest.mark.gpu


def eager_and_fused(model, task):
    return Graphs("none", {task: copy.deepcopy(model)}), Graphs("none", {task: model}, fused=True)


def fitted(sides, settings, features, target, classes, way):
    """Each side's way to predict, after a fit on all but the first 200 rows."""
    predictors = (Predictor(settings, torch.device("cuda", 0), x, lambda *_: 4) for x in sides)
    return (each.fit(features[200:], target[200:], classes, way) for each in predictors)


@gpu
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("classes", [None, 3, 12])
@pytest.mark.parametrize("size", ["small", "medium", "large"])
def test_every_way_to_predict_keeps_its_bits(size, classes, precision, monkeypatch):
    task = "regression" if classes is None else "classification"
    model = wide("cuda", task, size)
    sides = eager_and_fused(model, task)
    features = samples.sample_table(700, classes)
    features["grade"] = features["level"].shift(1)
    target, chosen = features.pop(TARGET), Settings(num_estimators=4, precision=precision)
    for share in ("0.05", "0.0003"):  # The second cuts every block's batch into chunks.
        monkeypatch.setenv("SDM_CHUNK_MEMORY_FRACTION", share)
        for way in Inference:
            both = fitted(sides, chosen, features, target, classes, way)
            expected, found = (answer(features[:200]) for answer in both)
            assert found.tobytes() == expected.tobytes()
            assert len(np.unique(found, axis=0)) > 100
    reasons = {each.reason: each.modules for each in sides[1].fusion()}
    assert len(reasons.pop(None)) == (8 if size == "large" else 10)  # No kernel is 1,024 wide.
    assert not reasons


@gpu
def test_requests_of_a_few_rows_keep_their_bits():
    sides = eager_and_fused(wide("cuda", "classification"), "classification")
    features = samples.sample_table(700, 3)
    target = features.pop(TARGET)
    # cuDNN's attention for one query varies from call to call.
    for attention, sizes in (("auto", (2, 3, 5)), ("flash", (1, 2))):
        chosen = Settings(num_estimators=4, attention=attention)
        eager, fused = fitted(sides, chosen, features, target, 3, Inference.KV_CACHE)
        for rows in sizes:
            assert fused(features[:rows]).tobytes() == eager(features[:rows]).tobytes()
    assert any(each.calls and not each.reason for each in sides[1].fusion())


@gpu
def test_a_new_shape_compiles_nothing(monkeypatch):
    import triton

    model = wide("cuda")
    twin, compiled = copy.deepcopy(model), []
    shapes = (6, 1), (16, 16), (49, 12), (1024, 1), (1537, 28), (3072, 64), (200, 140)
    expected = [predict(twin, *shape) for shape in shapes]
    with torch.autocast("cuda", torch.float16):
        Fusion(model).prepare()
    monkeypatch.setattr(
        triton.knobs.runtime, "jit_cache_hook", lambda **about: compiled.append(about["repr"])
    )
    for shape, bits in zip(shapes, expected, strict=True):
        assert torch.equal(predict(model, *shape), bits)
    assert compiled == []


@gpu
@pytest.mark.parametrize("replayed", [False, True])
def test_weights_that_are_updated_replaced_or_moved_are_seen(replayed):
    model = wide("cuda")
    twin = copy.deepcopy(model)
    accelerate(model, policy=Always()) if replayed else Fusion(model)
    changes = (
        lambda m: [weight.data.mul_(1.25) for weight in m.parameters()],
        lambda m: m.load_state_dict({k: v / 2 for k, v in m.state_dict().items()}, assign=True),
        lambda m: m.cpu().cuda(),
        lambda m: m.half(),
    )
    for change in changes:
        for _ in range(3):
            assert torch.equal(predict(model, 900), predict(twin, 900))
        change(model), change(twin)
    assert torch.equal(predict(model, 900), predict(twin, 900))


@gpu
@pytest.mark.parametrize("shape", [(60, 3), (700, 8), (6000, 40)])
def test_it_adds_no_peak_memory_that_grows_with_the_table(shape):
    model = wide("cuda")
    twin, peaks = copy.deepcopy(model), []
    Fusion(model)
    for each in (twin, model) * 2:
        torch.cuda.reset_peak_memory_stats()
        predict(each, *shape)
        peaks.append(torch.cuda.max_memory_allocated())
    assert peaks[3] <= peaks[2] + 16 * 2**20  # A block casts all its weights at once.


@gpu
@pytest.mark.parametrize("attention", ["auto", "flash"])
@pytest.mark.parametrize("changed", [False, True])
def test_our_attention_serves_other_models_and_changed_blocks(changed, attention):
    model = wide("cuda", name="KumoTabular" if changed else "TabICLv2")
    for block in model.modules() if changed else ():
        if hasattr(block, "post_attn_norm"):
            block.post_attn_norm = torch.nn.Tanh()
    task, chosen = "regression", Settings(num_estimators=4, attention=attention)
    sides = eager_and_fused(model, task)
    features = samples.sample_table(700, None)
    target = features.pop(TARGET)
    for way in Inference:
        both = fitted(sides, chosen, features, target, None, way)
        expected, found = (answer(features[:200]) for answer in both)
        assert found.tobytes() == expected.tobytes()
    fused = next(each.modules for each in sides[1].fusion() if each.reason is None)
    assert [name for name in fused if "cell_embedding" not in name] == ["attention"]


def test_it_comes_off_and_can_be_left_off_or_copied(device):
    model = wide(device)
    twin = copy.deepcopy(model)
    for fused in (False, True):
        handle = accelerate(model, fused=fused, backend=backend_for(device))
        assert ("_forward" in vars(model.models.get_submodule(FIRST_BLOCK))) == fused
        assert_same_bits(predict(pickle.loads(pickle.dumps(model))), predict(twin))
        model.fit(torch.randn(9, 2, device=device), torch.randn(9, 1, device=device))
        handle.remove()
        assert b"harness" not in pickle.dumps(model)
