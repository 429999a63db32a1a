import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from harness.dataset import Dataset, Split, longest_first
from harness.suites.catalog import catalog
from harness.suites.shapes import twin

SMALL = [entry for entry in catalog() if entry.repeats == 10]


def test_the_catalog_is_tabarenas():
    assert (len(SMALL), sum(entry.splits for entry in catalog())) == (17, 816)


def test_twins_have_their_tables_shapes_and_are_untidy():
    gaps = rare = 0
    for entry in SMALL:
        table = twin(entry, 0)
        levels = table.features.select_dtypes("category")
        assert (table.features.shape, len(table.folds)) == ((entry.rows, entry.features), 30)
        assert levels.shape[1] == entry.categorical_features
        assert not entry.classes or table.target.nunique() == entry.classes
        gaps += table.features.isna().any(axis=None)
        rare += any(column.value_counts().min() <= 4 for _, column in levels.items())
    assert min(gaps, rare) >= 3


@pytest.mark.parametrize("entry", [e for e in SMALL if not e.classes], ids=lambda e: e.name)
def test_a_twin_is_seeded_and_its_target_follows_its_features(entry):
    table = twin(entry, 0)
    pd.testing.assert_frame_equal(table.features, twin(entry, 0).features)
    assert not table.target.equals(twin(entry, 1).target)
    train, test = table.folds[0, 0]
    model = HistGradientBoostingRegressor(max_iter=30).fit(
        table.features.iloc[train], table.target[train]
    )
    assert model.score(table.features.iloc[test], table.target[test]) > 0.3


@pytest.mark.parametrize("entry", SMALL, ids=lambda e: e.name)
def test_a_twin_is_the_same_on_a_cpu_that_rounds_otherwise(entry, monkeypatch):
    here, tanh = twin(entry, 0), np.tanh
    monkeypatch.setattr(np, "tanh", lambda x: np.nextafter(tanh(x), 0))
    pd.testing.assert_series_equal(twin(entry, 0).target, here.target, check_exact=True)


def test_the_tables_that_take_longest_are_queued_first():
    datasets = [
        Dataset(e.name, e.problem_type, e.rows, e.features, (Split(0, 0, 2, 1),) * e.splits, "")
        for e in catalog()
    ]
    # In results/tabarena-shapes, these few rows of many columns are among the longest tasks.
    assert {"hiva_agnostic", "Bioresponse"} <= {d.name for d in longest_first(datasets)[:7]}
