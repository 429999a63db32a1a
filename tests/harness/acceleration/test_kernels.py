"""Each fused kernel against the eager steps that it replaces."""

import functools

import pytest
import torch
import torch.nn.functional as F

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
from sdm.models.kumo.tabular.block import KumoTabularTransformerBlock  # noqa: E402
from sdm.models.kumo.tabular.cell_embedding import CellEmbedding  # noqa: E402
from sdm.nn import GatedLogScale, LogScale, RotaryEmbedding  # noqa: E402

from harness.acceleration import comparison  # noqa: E402
from harness.acceleration.fusion import check  # noqa: E402
from harness.acceleration.fusion.stages import STAGES, Prepared, Stages, has_product_kernels  # noqa: E402
from harness.acceleration.kernels import cells, pointwise, products  # noqa: E402
from harness.acceleration.kernels.activations import activations, every_half  # noqa: E402
from harness.acceleration.kernels.arithmetic import log_scaled  # noqa: E402
from harness.acceleration.kernels.rows import Rows  # noqa: E402
from harness.acceleration.upstream.network import block_of  # noqa: E402

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda", 0)
KINDS = [(128, 4, None), (128, 4, "log"), (128, 4, "gated"), (256, 4, "gated"), (512, 8, "log")]
noise = functools.partial(comparison.noise, device=CUDA)


@pytest.fixture(params=[torch.float16, torch.bfloat16], ids=["fp16", "bf16"])
def half(request):
    with torch.inference_mode(), torch.autocast("cuda", request.param):
        yield request.param


def block(channels, heads, scaling, gain):
    head = channels // heads
    scale = {"log": LogScale(heads), "gated": GatedLogScale(head, heads, 64)}.get(scaling)
    rope = RotaryEmbedding(head, "split_half") if scaling == "gated" else None
    made = KumoTabularTransformerBlock(channels, heads, scale, rope).to(CUDA)
    return check.with_wide_weights(made, gain)


def assert_same(pairs):
    found = [comparison.differing(*pair) for pair in pairs]
    assert found and not any(found)


def test_the_activations_on_every_input(half):
    x = every_half(half, CUDA)
    assert_same(zip(activations(x), (F.gelu(x), 1 + x.tanh()), strict=True))


def test_the_residual_and_the_gate_on_every_input(half):
    x, scaling = every_half(half, CUDA), LogScale(4).to(CUDA)
    for shift in range(0, 2**16, 1021):
        other = x.roll(shift)
        found = x.clone()
        pointwise.add_to(Rows.of(found.view(-1, 128)), other.view(-1, 128))
        query, gate = x.view(-1, 4, 32), other.view(-1, 4, 32)
        gated = pointwise.gate_(query.clone(), gate, scaling.head_scale, float(shift + 1))
        own = scaling(query, key_len=shift + 1) * (1 + gate.tanh())
        assert_same([(found, x + other), (gated, own)])


@triton.jit
def logarithms(keys_ptr, out_ptr):
    index = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    one = tl.full((1024,), 1.0, out_ptr.dtype.element_ty)
    tl.store(out_ptr + index, log_scaled(one, tl.load(keys_ptr + index), one))


def test_the_scale_for_every_count_of_keys(half):
    keys = torch.arange(1, 2**24 + 1, device=CUDA).float()
    found = torch.empty_like(keys, dtype=half)
    logarithms[(len(keys) // 1024,)](keys, found)
    assert_same([(found, keys.log().to(half))])


def test_the_sine_and_cosine_of_every_fp32_number(half):
    for start in range(-(2**31), 2**31, 2**26):
        angles = torch.arange(start, start + 2**26, device=CUDA).int().view(torch.float32)
        angles = angles.view(-1, 1, 32)
        found = cells.fourier_features(angles.new_ones(len(angles), 1, 1), angles, half)
        assert_same([(found, torch.cat([angles.sin(), angles.cos()], -1).to(half))])


def inputs(channels, half):
    """Usual values at several scales, then every half: in order, and scattered among usual ones."""
    usual, every = noise((3, 1367, 4, channels)), every_half(half, CUDA).float()
    for scale in (1e-6, 1.0, 300.0):
        yield (scale * usual)[:, 1:].transpose(1, 2)
    yield every.repeat(channels // 8).view(-1, 16, channels)
    scattered = noise((2**16, channels))
    scattered[torch.arange(2**16), torch.arange(2**16) % channels] = every
    yield scattered.view(64, -1, channels)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_each_stage_with_wide_weights_infinities_and_nan(kind, stage, half):
    for gain in (0.3, 2.0, 16.0):
        probe = block(*kind, gain)
        depths = [(frozenset(), half), (frozenset(), torch.float32)]
        if has_product_kernels(block_of(probe).kind, CUDA):
            depths.append((frozenset(STAGES), half))
        for with_products, dtype in depths:
            for x in inputs(kind[0], half):
                stages = Stages(Prepared(block_of(probe)), half, with_products)
                assert_same(check.both_ways(probe, stages, stage, x.to(dtype)))


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 33, 1), (1, 300, 7), (5, 1, 3), (2, 3, 129, 17)])
def test_the_cell_embedding(shape, half):
    embedding = check.with_wide_weights(CellEmbedding(128, 3, 32).to(CUDA), 4.0)
    x = 100 * noise(shape) ** 5
    x.view(-1)[5::13] = torch.inf
    assert_same(check.cells_both_ways(embedding, "_forward", x))


@pytest.mark.parametrize("shape", [(128, 128), (256, 128), (128, 256), (64, 32), (32, 64)], ids=str)
def test_cublas_adds_in_one_order_from_the_least_row_count_up(shape, half):
    """The stages above show that order to be the kernels' at some of these counts."""
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("products are fused on Hopper alone")
    most, least = 2**23 if min(shape) == 32 else 2**21, products.MIN_ROWS
    x = noise((most, shape[1])).to(half)
    weight, bias = noise(shape, seed=1).to(half), noise(shape[:1], seed=2).to(half)
    expected, unequal = F.linear(x, weight, bias), torch.zeros((), device=CUDA, dtype=torch.long)
    counts = [*range(least, 4096), *(int(4096 * 1.01**i) for i in range(800))]
    # Largest first: ever larger results could reuse no cached block, and would fill the card.
    for count in (count for count in reversed(counts) if count < most):
        unequal += (F.linear(x[:count], weight, bias) != expected[:count]).any()
    assert unequal == 0


def test_rows_are_found_through_any_strides(half):
    whole = noise((3, 5, 7, 9, 128)).to(half)
    views = (
        whole,
        whole[0].transpose(1, 2),
        whole[1, :, 2:, :4],
        whole[0, 0, 0].expand(4, 2, -1, -1),
    )
    norm = block(128, 4, None, 1.0).query_norm
    for view in views:
        assert_same([(pointwise.norm(Rows.of(view), norm.weight, 2.0**-23), norm(view))])
    assert not any(map(Rows.of, (whole[:, 1:, 1:], whole[..., :0, :], whole[..., ::2])))
