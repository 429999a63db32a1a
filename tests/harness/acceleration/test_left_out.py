"""Where fusion does not fit, the model's own code runs, and the reason is given."""

import copy
import sys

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
from harness.engine import Weights
from harness.models.kumo.engine import KumoEngine
from harness.models.sdm import Settings
from tests.graphcache.support import assert_same_bits
from tests.harness.acceleration.as_on_a_gpu import recognising_on
from tests.harness.acceleration.small_networks import FIRST_BLOCK, left_out, modules, predict, wide

gpu = pytest.mark.gpu
THIN = {"num_embedding_layers": 1, "num_icl_layers": 1, "num_inducing_points": 8}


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
