"""The alignment of categories on all columns at once."""

import math

import numpy as np
import sdm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.acceleration.replay import shortcuts
from harness.acceleration.upstream import alignment
from harness.acceleration.upstream.lookup import Lookup
from harness.acceleration.upstream.misfit import Part
from tests.graphcache.support import assert_same_bits


def levels_of(dtype):
    numbers = st.integers(-3, 9)
    if dtype.is_floating_point:
        numbers = st.sampled_from([-1.5, 0.0, 0.1, 2.0, 1e30, math.inf, -0.0, math.nan])
    elif dtype is torch.int64:
        numbers |= st.just(2**62)
    levels = st.lists(numbers, min_size=1, max_size=5, unique_by=repr)
    return st.tuples(levels, levels, st.just(dtype))


COLUMNS = st.sampled_from([torch.int8, torch.int64, torch.float64]).flatmap(levels_of)


def table_of(columns, side, rows, random, device):
    own = [torch.tensor(column[side], dtype=column[2], device=device) for column in columns]
    codes = np.stack([random.integers(-1, len(each), rows) for each in own], axis=1)
    codes = torch.tensor(codes, dtype=torch.int32, device=device)
    return sdm.TableTensor(categorical=sdm.CategoricalTensor(codes, own))


@settings(max_examples=100)
@given(st.lists(COLUMNS, min_size=1, max_size=5), st.integers(1, 3), st.data())
def test_levels_are_aligned_on_all_columns_at_once_as_they_are_one_by_one(
    device, columns, min_frequency, data
):
    columns = 4 * columns
    random = np.random.default_rng(data.draw(st.integers(0, 99)))

    def outcome(kind):
        step = kind(sort_by="value", min_frequency=min_frequency)
        step.device_type = device
        found = step.fit_transform(context).categorical, step.transform(query).categorical
        return [[each.code, each.code.stride(), list(each.categories)] for each in found]

    context, query = (
        table_of(columns, 0, data.draw(st.integers(1, 30)), random, device),
        table_of(columns, 1, 12, random, device),
    )
    assert_same_bits(outcome(alignment.AlignCategories), outcome(sdm.processing.AlignCategories))


@settings(max_examples=60)
@given(st.lists(COLUMNS, min_size=1, max_size=4), st.integers(1, 3), st.integers(0, 99))
def test_the_table_of_encoded_levels_gives_what_the_steps_give(
    device, columns, min_frequency, seed
):
    random = np.random.default_rng(seed)
    context = table_of(columns, 0, random.integers(1, 30), random, device)
    query = table_of(columns, 1, 12, random, device)
    steps = sdm.processing.Sequential(
        sdm.processing.AlignCategories(sort_by="value", min_frequency=min_frequency),
        sdm.processing.AddCategoryCounts(min_cardinality=1),
        sdm.processing.ToNumerical(),
    )
    found = Lookup(context, steps.fit_transform(context)).numbers(query)
    if all(len({*known}) == len(known) and not np.isnan(known).any() for known, *_ in columns):
        assert_same_bits(found, steps.transform(query).numerical)
    else:
        assert found is None


def test_the_table_is_not_used_for_a_step_that_looks_at_other_rows(monkeypatch):
    recipe = sdm.models.kumo.tabular.recipe.default_recipe
    assert shortcuts.misfits(recipe) == []
    usual = sdm.processing.ToNumerical._transform

    def flipped_if_long(self, table):
        return usual(self, table.flip(0) if len(table) > 1000 else table)

    monkeypatch.setattr(sdm.processing.ToNumerical, "_transform", flipped_if_long)
    assert [misfit.part for misfit in shortcuts.misfits(recipe)] == [Part.LOOKUP]
