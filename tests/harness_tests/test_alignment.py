"""The alignment of categories on all columns at once."""

import math

import numpy as np
import pytest
import sdm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.acceleration.upstream import alignment
from tests.graphcache_tests.support import assert_same_bits

gpu = pytest.mark.gpu


def levels_of(dtype):
    numbers = st.integers(-3, 9)
    if dtype.is_floating_point:
        numbers = st.sampled_from([-1.5, 0.0, 0.1, 2.0, 1e30, math.inf, -0.0, math.nan])
    elif dtype is torch.int64:
        numbers |= st.just(2**62)
    levels = st.lists(numbers, min_size=1, max_size=5, unique_by=repr)
    return st.tuples(levels, levels, st.just(dtype))


COLUMNS = st.sampled_from([torch.int8, torch.int64, torch.float64]).flatmap(levels_of)


@settings(max_examples=100)
@given(st.lists(COLUMNS, min_size=1, max_size=5), st.integers(1, 3), st.data())
def test_levels_are_aligned_on_all_columns_at_once_as_they_are_one_by_one(
    device, columns, min_frequency, data
):
    columns = 4 * columns
    random = np.random.default_rng(data.draw(st.integers(0, 99)))

    def table(side, rows):
        own = [torch.tensor(column[side], dtype=column[2], device=device) for column in columns]
        codes = np.stack([random.integers(-1, len(each), rows) for each in own], axis=1)
        codes = torch.tensor(codes, dtype=torch.int32, device=device)
        return sdm.TableTensor(categorical=sdm.CategoricalTensor(codes, own))

    def outcome(kind):
        step = kind(sort_by="value", min_frequency=min_frequency)
        step.device_type = device
        found = step.fit_transform(context).categorical, step.transform(query).categorical
        return [[each.code, each.code.stride(), list(each.categories)] for each in found]

    context, query = table(0, data.draw(st.integers(1, 30))), table(1, 12)
    assert_same_bits(outcome(alignment.AlignCategories), outcome(sdm.processing.AlignCategories))
