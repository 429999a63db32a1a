"""Fusion on whole models: the same bits, and the model's own code wherever that has changed."""

import copy
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sdm
import sdm.models.kumo.tabular.model as kumo
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from graphcache import State
from harness import accelerate
from harness.acceleration.fusion import Fusion, levels, replacement
from harness.acceleration.handle import FUSED
from harness.config import Model
from harness.dataset import TARGET
from harness.engine import Weights
from harness.models import samples
from harness.models.sdm import Inference
from harness.models.sdm.graphs import Graphs
from harness.models.sdm.predictor import Predictor
from harness.upstream.sdm import build
from tests.conftest import ROOT
from tests.graphcache_tests.support import Always, assert_same_bits, backend_for

gpu = pytest.mark.gpu
FIRST_BLOCK = "regression.row_embedding.row_blocks.0"


def wide(device, task="regression", size="small", gain=3.0, name="KumoTabular"):
    """Two layers of each kind, with weights that take the activations far from zero."""
    layers = {"num_embedding_layers": 2, "num_icl_layers": 2}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(kumo.MODEL_KWARGS, size, kumo.MODEL_KWARGS[size] | layers)
        options = {"size": size} if name == "KumoTabular" else {}
        model = build(name, task, Weights("seeded", 0), torch.device(device), **options)
    with torch.no_grad():
        for path, weight in model.named_parameters():
            if "mlp.1" in path or "gate" in path:
                weight *= gain
    return model


def predict(model, rows=40, columns=3, half=torch.float16):
    device = next(model.parameters()).device
    x = torch.randn(2, rows, columns, generator=torch.Generator().manual_seed(0)).to(device)
    arguments = x, x[:, : 2 * rows // 3, 0], x[:, 0] > 0
    with torch.inference_mode(), torch.autocast(device.type, half, device.type == "cuda"):
        return model.models["regression"](*arguments)


def left_out(stats):
    return {each.layout: each.reason for each in stats if each.state is State.DECLINED}


@gpu
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("classes", [None, 3, 12])
@pytest.mark.parametrize("size", ["small", "medium", "large"])
def test_every_way_to_predict_keeps_its_bits(size, classes, precision, monkeypatch):
    task = "regression" if classes is None else "classification"
    model = wide("cuda", task, size)
    sides = Graphs("none", {task: copy.deepcopy(model)}), Graphs("none", {task: model}, fused=True)
    features = samples.sample_table(700, classes)
    features["grade"] = features["level"].shift(1)
    target, chosen = features.pop(TARGET), Model(num_estimators=4, precision=precision)
    for share in ("0.05", "0.0003"):  # The second cuts every block's batch into chunks.
        monkeypatch.setenv("SDM_CHUNK_MEMORY_FRACTION", share)
        for way in Inference:
            expected, found = (
                Predictor(chosen, torch.device("cuda", 0), side, lambda *_: 4)
                .fit(features[200:], target[200:], classes, way)(features[:200])
                for side in sides
            )  # fmt: skip
            assert found.tobytes() == expected.tobytes()
            assert len(np.unique(found, axis=0)) > 100
    reasons = {each.reason: each.modules for each in sides[1].fusion()}
    assert len(reasons.pop(None)) == (7 if size == "large" else 9)
    assert list(reasons) == ["no kernel covers 1024 channels in heads of 64"] * (size == "large")


@gpu
def test_a_new_shape_compiles_nothing(monkeypatch):
    import triton

    model = wide("cuda")
    twin, compiled = copy.deepcopy(model), []
    shapes = (3, 1), (16, 16), (49, 12), (1024, 1), (1537, 28), (3072, 64)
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
def test_it_adds_no_peak_memory(shape):
    model = wide("cuda")
    twin, peaks = copy.deepcopy(model), []
    Fusion(model)
    for each in (twin, model) * 2:
        torch.cuda.reset_peak_memory_stats()
        predict(each, *shape)
        peaks.append(torch.cuda.max_memory_allocated())
    assert peaks[3] <= peaks[2]


@gpu
@pytest.mark.parametrize(
    ("kernel", "reason", "still_fused"),
    [
        ("products.finish_", "the fused products of the output and MLP are left out", True),
        ("pointwise.add_to", "the kernels for its output and MLP differ from eager on 1 of", False),
    ],
)
def test_a_kernel_that_differs_in_one_bit_is_left_out(kernel, reason, still_fused, monkeypatch):
    from harness.acceleration import kernels
    from harness.acceleration.kernels import pointwise, products  # noqa: F401

    module, name = kernel.split(".")
    real = getattr(getattr(kernels, module), name)

    def off_by_a_bit(rows, *arguments):
        real(rows, *arguments)
        rows.tensor[0, 0].view(torch.int16)[0] ^= 1

    monkeypatch.setattr(getattr(kernels, module), name, off_by_a_bit)
    monkeypatch.setattr(replacement, "_verdicts", {})
    model = wide("cuda")
    expected, handle = predict(model, 900), accelerate(model)
    assert torch.equal(predict(model, 900), expected)
    stats = handle.stats()[FUSED]
    assert reason in left_out(stats)[FIRST_BLOCK]
    assert any(s.layout == FIRST_BLOCK and s.state is State.KEPT for s in stats) == still_fused


@gpu
def test_fp32_and_other_models_pass_through_and_say_so():
    for model, half, reason in (
        (wide("cuda"), torch.float32, "it runs in fp32, or without autocast"),
        (wide("cuda", name="TabICLv2"), torch.float16, "no kernel covers a TabICLv2Transformer"),
    ):
        twin, fusion = copy.deepcopy(model), Fusion(model)
        x = torch.randn(30, 3, device="cuda")
        with torch.autocast("cuda", torch.float16, half is torch.float16):
            found, expected = (
                each(x, x[:, :1], x, generator=torch.Generator("cuda").manual_seed(0)).numerical
                for each in (model, twin)
            )
        assert torch.equal(found, expected)
        assert fusion.stats() and all(reason in each.reason for each in fusion.stats())


class Halved(torch.nn.GELU):
    def forward(self, x):
        return super().forward(x) / 2


def patch_class(block, monkeypatch):
    own = sdm.nn.RMSNorm.forward
    monkeypatch.setattr(sdm.nn.RMSNorm, "forward", lambda *args, **kw: 2 * own(*args, **kw))


EDITS = {
    "its mlp.1 has a forward hook": lambda b, _: b.mlp[1].register_forward_hook(
        lambda module, args, out: out * 2
    ),
    "its mlp.2 is not the model's own": lambda b, _: b.mlp.__setitem__(2, Halved()),
    "its mlp.2 has other settings": lambda b, _: setattr(b.mlp[2], "approximate", "tanh"),
    "its query_norm is patched": lambda b, _: setattr(b.query_norm, "forward", torch.tanh),
    "its post_attn_norm is not": lambda b, _: setattr(b, "post_attn_norm", torch.nn.Tanh()),
    "it is a subclass, Mine": lambda b, _: setattr(b, "__class__", type("Mine", (type(b),), {})),
    "sdm.nn.rms_norm.RMSNorm.forward is patched": patch_class,
}


@pytest.mark.parametrize("reason", EDITS)
def test_a_block_that_is_changed_later_runs_its_own_code(device, reason, monkeypatch):
    model = wide(device)
    twin, fusion = copy.deepcopy(model), Fusion(model)
    assert_same_bits(predict(model), predict(twin))
    assert left_out(fusion.stats()) == {}
    for each in (model, twin):
        EDITS[reason](each.models.get_submodule(FIRST_BLOCK), monkeypatch)
    assert_same_bits(predict(model), predict(twin))
    found = left_out(fusion.stats())
    assert found[FIRST_BLOCK].startswith(reason)
    assert len(found) == (8 if "RMSNorm" in reason else 1)


BRANCHES = {
    "models/kumo/tabular/block.py": ("GELU(),", "torch.nn.SiLU(),"),
    "nn/rms_norm.py": ("rmsnorm_cast(x, self.weight, eps,", "rmsnorm_cast(x, self.weight, 1.0,"),
    "_kernels/triton/rmsnorm_cast.py": ("channels + eps)", "channels + 1.0)"),
    "nn/rope.py": ("out1 = x1 * cos - x2 * sin", "out1 = x1 * cos + x2 * sin"),
    "nn/attention.py": ("batch_size_limit or 65_535, 65_535", "batch_size_limit or 7, 7"),
    "models/tabfm/cell_embedding.py": ("out += bias.to", "out -= bias.to"),
    "nn/scaling.py": ("import abc\n", '"""Words alone."""\n# More.\nimport abc\n\n\n'),
}
ON_A_BRANCH = """
import copy, json, sys, torch
from harness.acceleration.fusion import Fusion
from tests.harness_tests.test_fusion import left_out, predict, wide
model = wide(sys.argv[1])
twin, fusion = copy.deepcopy(model), Fusion(model)
assert torch.equal(predict(model), predict(twin))
print(json.dumps(left_out(fusion.stats())))
"""


@pytest.mark.parametrize("file", BRANCHES)
def test_a_branchs_edit_is_never_hidden(device, file, tmp_path):
    shutil.copytree(Path(sdm.__file__).parent, tmp_path / "sdm")
    source, (old, new) = (tmp_path / "sdm" / file).read_text(), BRANCHES[file]
    assert old in source
    (tmp_path / "sdm" / file).write_text(source.replace(old, new, 1))
    path = os.pathsep.join([str(tmp_path), str(ROOT), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": "0"}
    output = subprocess.check_output([sys.executable, "-c", ON_A_BRANCH, device], env=environment)
    found = json.loads(output)
    assert len(found) == {"nn/scaling.py": 0, "models/tabfm/cell_embedding.py": 1}.get(file, 8)
    assert all(reason.startswith(f"sdm/{file} is not the source") for reason in found.values())


def test_it_comes_off_and_can_be_left_off_or_copied(device):
    model = wide(device)
    twin = copy.deepcopy(model)
    for fused in (False, True):
        handle = accelerate(model, fused=fused, backend=backend_for(device))
        assert ("forward" in vars(model.models.get_submodule(FIRST_BLOCK))) == fused
        assert_same_bits(predict(pickle.loads(pickle.dumps(model))), predict(twin))
        model.fit(torch.randn(9, 2, device=device), torch.randn(9, 1, device=device))
        handle.remove()
        assert b"harness" not in pickle.dumps(model)


LEVELS = st.lists(st.integers(-3, 9) | st.just(2**62), min_size=1, max_size=6, unique=True)


@settings(max_examples=60)
@given(st.lists(st.tuples(LEVELS, LEVELS), min_size=2, max_size=5), st.integers(1, 3), st.data())
def test_levels_are_aligned_on_all_columns_at_once_as_they_are_one_by_one(
    device, columns, min_frequency, data
):
    random = np.random.default_rng(data.draw(st.integers(0, 99)))

    def table(side, rows):
        own = [torch.tensor(column[side], device=device) for column in columns]
        codes = np.stack([random.integers(-1, len(each), rows) for each in own], axis=1)
        codes = torch.tensor(codes, dtype=torch.int32, device=device)
        return sdm.TableTensor(categorical=sdm.CategoricalTensor(codes, own))

    def outcome(kind):
        step = kind(sort_by="value", min_frequency=min_frequency)
        step.device_type = device
        found = step.fit_transform(context).categorical, step.transform(query).categorical
        return [[each.code, each.code.stride(), list(each.categories)] for each in found]

    context, query = table(0, data.draw(st.integers(1, 30))), table(1, 12)
    assert_same_bits(outcome(levels.AlignCategories), outcome(sdm.processing.AlignCategories))


def test_the_report_says_which_block_is_not_fused_and_why(lab):
    lab.gpus(1)
    record = {"modules": ["row_blocks.0", "row_blocks.1"], "calls": 6, "reason": "it is a subclass"}
    lab.script(fusion=[record])
    assert lab.run("candidates=[graph_fused]") == 0
    assert lab.summary()["warnings"] == [
        "graph_fused runs the model's own code in row_blocks.0 and 1 other module: "
        "it is a subclass.",
        "graph_fused ran no fused kernel.",
    ]
    assert "whole call replayed, fused" in lab.stdout
