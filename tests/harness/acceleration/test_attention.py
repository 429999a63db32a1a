"""Our attention against both of torch's kernels, bit for bit."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from harness.acceleration.attention import check
from harness.acceleration.attention.exact import ExactAttention
from harness.acceleration.comparison import differing, noise, once
from harness.acceleration.fusion.check import on_chip_flaw

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda", 0)
HALVES = {"fp16": torch.float16, "bf16": torch.bfloat16}


@pytest.fixture(params=["cudnn", "flash"])
def flash(request):
    is_flash = request.param == "flash"
    if not is_flash and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("cuDNN's arithmetic is known on Hopper alone")
    backend = SDPBackend.FLASH_ATTENTION if is_flash else SDPBackend.CUDNN_ATTENTION
    with torch.inference_mode(), sdpa_kernel(backend):
        yield is_flash


def heads(batch, queries, keys, channels=32, half=torch.float16, counts=(4, 4, 4)):
    lengths = zip((queries, keys, keys), counts, strict=True)
    return [
        (1.5 * noise((batch, length, count, channels), CUDA, seed)).to(half).transpose(1, 2)
        for seed, (length, count) in enumerate(lengths)
    ]


def assert_ours_and_the_same(given, **options):
    ours = ExactAttention()
    found, expected = ours(*given, **options), F.scaled_dot_product_attention(*given, **options)
    assert (ours.calls, differing(found, expected), found.stride()) == (1, 0, expected.stride())


@pytest.mark.parametrize(
    ("channels", "half"), [(16, "fp16"), (32, "fp16"), (64, "fp16"), (64, "bf16")]
)
def test_on_both_sides_of_each_tilings_bounds(channels, half, flash):
    edges = [(2, 2), (16, 16), (17, 16), (32, 32), (33, 32), (16, 128), (17, 64), (65, 65)]
    for queries, keys in (*edges, (128, 128), (2, 129), (129, 256), (70, 1500), (3000, 1501)):
        assert_ours_and_the_same(heads(64, queries, keys, channels, HALVES[half]))


def test_grouped_heads_a_scale_and_other_layouts(flash):
    for keys in (300, 2000):
        assert_ours_and_the_same(heads(64, 70, keys, 64, counts=(8, 2, 2)), enable_gqa=True)
        query, key, value = heads(64, 70, keys)
        assert_ours_and_the_same([query, key, value], scale=0.3)
        assert_ours_and_the_same([each.contiguous() for each in (query, key, value)])
        assert_ours_and_the_same([query[:1].expand(64, -1, -1, -1), key, value])
        assert_ours_and_the_same([query, *(x[:1].expand(64, -1, -1, -1) for x in (key, value))])
        with torch.autocast("cuda", torch.float16):
            assert_ours_and_the_same([query.float(), key.float(), value])


@pytest.mark.parametrize("keys", [27, 300, 1600])
def test_infinities_nan_and_large_scores(keys, flash):
    for place in range(3):
        for odd in (math.inf, -math.inf, math.nan):
            given = heads(64, 70, keys)
            given[place][::2, 1, 5, 7] = odd
            assert_ours_and_the_same(given)
    query, key, value = heads(64, 70, keys)
    assert_ours_and_the_same([200 * query, 200 * key, value])
    key[::3, :, :128, 0] = key[1::3, :, 256:, 0] = key[2::3, :, :, 0] = -math.inf
    assert_ours_and_the_same([query.abs(), key, value])


def test_it_steps_aside_for_what_it_cannot_match():
    query, key, value = heads(2, 70, 700)
    mask = noise((70, 700), CUDA) > 0
    calls = {
        "a mask": ([query, key, value, mask], {}),
        "a mask ": ([query, key, value], {"is_causal": True}),
        "one query": ([query[:, :, :1], key, value], {}),
        "heads of 128": (heads(2, 70, 70, 128), {}),
        "fp32": ([each.float() for each in (query, key, value)], {}),
        "splits the keys": ([query, key, value], {}),
    }
    for reason, (given, options) in calls.items():
        said = []
        ours = ExactAttention(said.append)
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
            expected = F.scaled_dot_product_attention(*given, **options)
            with ours.in_place_of_torchs():
                found = F.scaled_dot_product_attention(*given, **options)
        assert (ours.calls, differing(found, expected), reason.strip() in said[0]) == (0, 0, True)


def test_a_tiling_that_differs_in_one_bit_is_left_out_alone(flash, monkeypatch):
    real = check.attend

    def off_by_a_bit(*arguments):
        out = real(*arguments)
        out[0, 0, 0].view(torch.int16)[0] ^= arguments[-1].keys == 32
        return out

    monkeypatch.setattr(check, "attend", off_by_a_bit)
    monkeypatch.setattr(check, "flaws", once(check.flaws.__wrapped__))
    ours = ExactAttention()
    for length in (12, 27, 100):
        ours(*heads(64, length, length))
    (reason,) = ours.passed
    assert (ours.calls, "differ from eager on 1 of" in reason) == (2, True)


@pytest.mark.parametrize("half", HALVES)
def test_the_queries_attention_on_the_chip(half, flash):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("products are fused on Hopper alone")
    assert on_chip_flaw(CUDA, HALVES[half], flash) is None
