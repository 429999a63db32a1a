"""Networks of few layers for the tests of fusion, and what their stats say."""

import pytest
import sdm.models.kumo.tabular.model as kumo
import torch

from graphcache import State
from harness.engine import Weights
from harness.upstream.sdm import build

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
