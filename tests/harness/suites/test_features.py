"""What reaches a model: AutoGluon's features of a staged table."""

import datetime

import numpy as np
import pandas as pd
import pytest
from autogluon.features import AutoMLPipelineFeatureGenerator

from harness import suites
from harness.config.compose import compose
from harness.engine import Setup
from harness.models.reference import ReferenceEngine
from harness.suites.listing import Listing, Table
from harness.upstream.runner import Task

ROWS = 90
RANDOM = np.random.default_rng(0)
DAYS = pd.Series(pd.Timestamp("2013-01-01") + pd.to_timedelta(RANDOM.integers(0, 700, ROWS), "D"))


def drawn(values, dtype=None):
    return pd.Series([values[i] for i in RANDOM.integers(0, len(values), ROWS)], dtype=dtype)


KINDS = pd.DataFrame(
    {
        "float": drawn([0.5, 1.5, -3.0, np.nan]),
        "float32": drawn([0.1, 0.2, 7], "float32"),
        "integer": drawn(range(40)),
        "byte": drawn(range(5), "uint8"),
        "truth": drawn([True, False]),
        "category": drawn(["b", "a", "c", None], pd.CategoricalDtype(["c", "unused", "a", "b"])),
        "ordered": drawn([3, 1, 2], pd.CategoricalDtype([3, 2, 1], ordered=True)),
        "two labels": drawn(["yes", "no"]),
        "labels": drawn(["north", "south", "east", None]),
        "digits as text": drawn(["10", "2", "33"]),
        "dates as text": DAYS.dt.strftime("%Y-%m-%d"),
        "dates as labels": DAYS.dt.strftime("%Y-%m-01").astype("category"),
        "sentences": drawn([f"crate {i} is dented and {'very ' * (i % 3)}late" for i in range(30)]),
        "dates": DAYS,
        "dates in a zone": DAYS.dt.tz_localize("Asia/Tokyo"),
        "days": DAYS.dt.date,
    }
)


def features(table):
    """Each in the order and with the values that a model gets, whatever its name."""
    made = AutoMLPipelineFeatureGenerator(verbosity=0).fit_transform(table.iloc[:60].copy())
    return made.set_axis(range(made.shape[1]), axis=1)


def as_the_runner_gets_it(dataset, config):
    table, rows = dataset.load(config.cache())
    return Task(table, dataset.problem_type, rows).wrapped.X


@pytest.mark.parametrize("source", ["OpenML", "Parquet"])
def test_every_kind_of_column_gives_the_features_that_it_gives_unstaged(tmp_path, source):
    target, given = pd.Series(RANDOM.normal(size=ROWS), name="y"), KINDS
    if source == "OpenML":
        config = compose([])
        listings = [Listing("t", lambda: Table(KINDS.copy(), target, "regression"))]
    else:
        KINDS.assign(y=target).to_parquet(path := tmp_path / "t.parquet")
        config = compose(["suite=files", f"suite.table={path}", "suite.target=y"])
        listings, given = suites.select(config), pd.read_parquet(path).drop(columns="y")
        given["labels"] = given["labels"].astype("category")  # Its gaps stay gaps.
        given["ordered"] = given["ordered"].astype("category")
    staged = as_the_runner_gets_it(*suites.prepare(config, listings), config)
    for (name, column), (_, kept) in zip(given.items(), staged.items(), strict=True):
        found, expected = (features(each.to_frame("x")) for each in (kept, column))
        pd.testing.assert_frame_equal(found, expected, obj=name)
    assert features(staged.iloc[:, [list(given).index("dates as text")]]).shape[1] == 5


def test_the_reference_models_take_whatever_staging_passes():
    odd = {
        "huge": drawn([np.inf, -3e38, 3e38, 1.0]),
        "half": drawn([0.5, 2, 3], "float16"),
        "bins": pd.cut(drawn(range(9)), 3),
        "months": DAYS.dt.to_period("M"),
        "times": drawn([datetime.time(1), datetime.time(2), datetime.time(3)]),
        "never": drawn([datetime.date(9999, 12, 31), datetime.date(2020, 1, 1), None]),
        "durations": DAYS - DAYS[0],
        "nothing": drawn([None]),
    }
    table, config = Table(KINDS.assign(**odd), drawn([*"ab"]), None), compose(["max_splits=1"])
    (dataset,) = suites.prepare(config, [Listing("t", lambda: table)])
    engine = ReferenceEngine(Setup("references", "", config.cache(), config.model), "cpu")
    engine.open(dataset)
    assert [0 <= row["metric_error"] <= 1 for row in engine.run_split(0)] == [True] * 3
