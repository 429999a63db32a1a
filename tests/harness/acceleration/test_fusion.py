"""Fusion on whole models: the same bits, and the model's own code wherever that has changed."""

import copy
import pickle
import sys

import numpy as np
import pytest
import sdm
import sdm.models.kumo.tabular.model as kumo
import torch
from sdm.nn.attention_backend import AttentionBackend, TorchAttentionBackend

from graphcache import State
from harness import accelerate
from harness.acceleration import conditions
from harness.acceleration.base import FUSED
from harness.acceleration.fusion import Fusion, replacement
from harness.dataset import TARGET
from harness.engine import Weights
from harness.models import samples
from harness.models.kumo.engine import KumoEngine
from harness.models.sdm import Inference, Settings
from harness.models.sdm.graphs import Graphs
from harness.models.sdm.predictor import Predictor
from harness.upstream.sdm import build
from tests.graphcache.support import Always, assert_same_bits, backend_for
from tests.harness.acceleration.as_on_a_gpu import recognising_on

gpu = pytest.mark.gpu
THIN = {"num_embedding_layers": 1, "num_icl_layers": 1, "num_inducing_points": 8}
FIRST_BLOCK = "regression.row_embedding.row_blocks.0"


def wide(device, task="regression", size="small", gain=3.0, name="KumoTabular"):
    """Two layers of each kind, with weights that take the activations far from zero."""
    layers = {"num_embedding_layers": 2, "num_icl_layers": 2}
    if device == "cpu":
        layers["num_inducing_points"] = 8
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(kumo.MODEL_KWARGS, size, kumo.MODEL_KWARGS[size] | layers)
        options = {"size": size} if name == "KumoTabular" else {}
        model = build(name, task, Weights("seeded", 0), torch.device(device), **options)
    with torch.no_grad():
        for path, weight in model.named_parameters():
            if "mlp.1" in path or "gate" in path:
                weight *= gain
    return model


def predict(model, rows=12, columns=3, half=torch.float16):
    device = next(model.parameters()).device
    x = torch.randn(2, rows, columns, generator=torch.Generator().manual_seed(0)).to(device)
    arguments = x, x[:, : 2 * rows // 3, 0], x[:, 0] > 0
    with torch.inference_mode(), torch.autocast(device.type, half):
        return model.models["regression"](*arguments)


def modules(stats):
    return [each for each in stats if each.layout != "attention"]


def left_out(stats):
    return {each.layout: each.reason for each in modules(stats) if each.state is State.DECLINED}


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
    target, chosen = features.pop(TARGET), Settings(num_estimators=4, precision=precision)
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
    assert len(reasons.pop(None)) == (8 if size == "large" else 10)  # No kernel is 1,024 wide.
    assert not reasons


@gpu
def test_requests_of_a_few_rows_keep_their_bits():
    model = wide("cuda", "classification")
    graphs = [Graphs("none", {"classification": copy.deepcopy(model)}, x) for x in (False, True)]
    features = samples.sample_table(700, 3)
    target = features.pop(TARGET)
    # cuDNN's attention for one query varies from call to call.
    for attention, sizes in (("auto", (2, 3, 5)), ("flash", (1, 2))):
        chosen = Settings(num_estimators=4, attention=attention)
        eager, fused = (
            Predictor(chosen, torch.device("cuda", 0), side, lambda *_: 4)
            .fit(features[200:], target[200:], 3, Inference.KV_CACHE)
            for side in graphs
        )  # fmt: skip
        for rows in sizes:
            assert fused(features[:rows]).tobytes() == eager(features[:rows]).tobytes()
    assert any(each.calls and not each.reason for each in graphs[1].fusion())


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
        (wide("cuda", name="TabICLv2"), torch.float16, "no kernel covers"),
    ):
        twin, fusion = copy.deepcopy(model), Fusion(model)
        x = torch.randn(30, 3, device="cuda")
        with torch.autocast("cuda", torch.float16, half is torch.float16):
            found, expected = (
                each(x, x[:, :1], x, generator=torch.Generator("cuda").manual_seed(0)).numerical
                for each in (model, twin)
            )
        assert torch.equal(found, expected)
        fusion.prepare()
        assert any(reason in each.reason for each in fusion.stats())
        assert all(each.state is State.DECLINED for each in modules(fusion.stats()))


@gpu
@pytest.mark.parametrize("attention", ["auto", "flash"])
@pytest.mark.parametrize("changed", [False, True])
def test_our_attention_serves_other_models_and_changed_blocks(changed, attention):
    model = wide("cuda", name="KumoTabular" if changed else "TabICLv2")
    for block in model.modules() if changed else ():
        if hasattr(block, "post_attn_norm"):
            block.post_attn_norm = torch.nn.Tanh()
    task, chosen = "regression", Settings(num_estimators=4, attention=attention)
    sides = Graphs("none", {task: copy.deepcopy(model)}), Graphs("none", {task: model}, fused=True)
    features = samples.sample_table(700, None)
    target = features.pop(TARGET)
    for way in Inference:
        expected, found = (
            Predictor(chosen, torch.device("cuda", 0), side, lambda *_: 4)
            .fit(features[200:], target[200:], None, way)(features[:200])
            for side in sides
        )  # fmt: skip
        assert found.tobytes() == expected.tobytes()
    fused = next(each.modules for each in sides[1].fusion() if each.reason is None)
    assert [name for name in fused if "cell_embedding" not in name] == ["attention"]


class Halved(torch.nn.GELU):
    def forward(self, x):
        return super().forward(x) / 2


def patch_class(block, monkeypatch):
    own = sdm.nn.RMSNorm.forward
    monkeypatch.setattr(sdm.nn.RMSNorm, "forward", lambda *args, **kw: 2 * own(*args, **kw))


def patch_function(block, monkeypatch):
    own = sdm.nn.rms_norm.rms_norm_cast
    monkeypatch.setattr(sdm.nn.rms_norm, "rms_norm_cast", lambda *args, **kw: 2 * own(*args, **kw))


def patch_torch(block, monkeypatch):
    monkeypatch.setattr(torch.nn.GELU, "forward", lambda self, x: x.relu())


OTHER = "it computes something else"
EDITS = {
    "a hook": (
        lambda b, _: b.mlp[1].register_forward_hook(lambda module, args, out: out * 2),
        "its mlp.1 has a forward hook",
    ),
    "a layer": (lambda b, _: b.mlp.__setitem__(2, Halved()), OTHER),
    "a setting": (lambda b, _: setattr(b.mlp[2], "approximate", "tanh"), OTHER),
    "a method": (lambda b, _: setattr(b.query_norm, "forward", torch.tanh), OTHER),
    "one more layer": (lambda b, _: setattr(b, "post_attn_norm", torch.nn.Tanh()), OTHER),
    "a scale": (lambda b, _: setattr(b.attn.sdpa, "scale", 0.5), OTHER),
    "every class": (patch_class, OTHER),
    "every function": (patch_function, OTHER),
    "every GELU": (patch_torch, OTHER),
}


@pytest.mark.parametrize("name", EDITS)
def test_a_block_that_is_changed_later_runs_its_own_code(device, name, monkeypatch):
    model, (edit, reason) = wide(device), EDITS[name]
    twin, fusion = copy.deepcopy(model), Fusion(model)
    with recognising_on(device):
        assert_same_bits(predict(model), predict(twin))
        assert (left_out(fusion.stats()), len(modules(fusion.stats()))) == ({}, 9)
        edit(model.models.get_submodule(FIRST_BLOCK), monkeypatch)
        if not name.startswith("every"):
            edit(twin.models.get_submodule(FIRST_BLOCK), monkeypatch)
        assert_same_bits(predict(model), predict(twin))
    found = left_out(fusion.stats())
    assert found[FIRST_BLOCK].startswith(reason)
    assert len(found) == (8 if name.startswith("every") else 1)


class Other(TorchAttentionBackend):
    calls = 0

    def forward(self, query, *args, **kwargs):
        Other.calls += 1
        return super().forward(query / 2, *args, **kwargs)


def test_a_chosen_attention_backend_reaches_the_model_and_is_not_overridden(device, monkeypatch):
    monkeypatch.setitem(AttentionBackend._registry, "other", Other)
    monkeypatch.setitem(kumo.MODEL_KWARGS, "small", kumo.MODEL_KWARGS["small"] | THIN)
    chosen = Settings(params={"attention_backend": {"icl": "other"}})
    model = KumoEngine.build("regression", chosen, Weights("seeded", 0), torch.device(device))
    expected, fusion = predict(model), Fusion(model)
    monkeypatch.setattr(Other, "calls", 0)
    with recognising_on(device):
        assert_same_bits(predict(model), expected)
    fused = {each.layout for each in modules(fusion.stats()) if each.state is State.KEPT}
    assert (Other.calls, len(fused), any("icl" in name for name in fused)) == (1, 4, False)


@gpu
@pytest.mark.parametrize("backend", ["fp8", "sage"])
def test_the_packages_own_attention_backends_keep_their_bits(backend):
    weights, cuda = Weights("seeded", 0), torch.device("cuda")
    plain, model, twin = (
        KumoEngine.build("regression", Settings(params={"attention_backend": each}), weights, cuda)
        for each in ("torch", {"icl": backend}, {"icl": backend})
    )
    handle, x, found = accelerate(model), torch.randn(300, 4, device=cuda), []
    with pytest.warns(UserWarning, match="icl_block.* its attention backend is"):
        for each in (plain, model, twin):
            with torch.autocast("cuda", torch.float16):
                each.fit(x, x[:, :1], generator=torch.Generator(cuda).manual_seed(0))
                found.append(each.predict(x).numerical)
    assert (found[1].equal(found[2]), found[1].equal(found[0])) == (True, False)
    assert sum(each.state is State.KEPT for each in modules(handle.stats()[FUSED])) == 13


def test_a_missing_c_compiler_is_named(monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert conditions.triton_lacks.__wrapped__() == conditions.NO_COMPILER
    monkeypatch.setenv("CC", sys.executable)
    assert conditions.triton_lacks.__wrapped__() is None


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
