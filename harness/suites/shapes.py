"""Seeded synthetic twins of TabArena's tables: their shapes, and the untidiness of real ones.

What costs a graph cache most is whatever differs between folds: rare levels, columns that are
nearly constant, and counts with few distinct values. The twins have all three.
"""

import functools
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from harness.schema import Seed, Suite
from harness.suites.catalog import CatalogEntry, catalog
from harness.suites.folds import make_folds
from harness.suites.listing import Listing, Table

_INFORMATIVE_FEATURES = 8
_WIDE_FEATURES = 35


@dataclass(kw_only=True)
class Settings(Suite):
    seed: Seed = 0


def listings(suite: Settings) -> list[Listing]:
    return [
        Listing(entry.name, functools.partial(twin, entry, suite.seed), entry.splits, entry=entry)
        for entry in catalog()
    ]


def twin(entry: CatalogEntry, seed: int) -> Table:
    random = np.random.default_rng([seed, zlib.crc32(entry.name.encode())])
    categorical = random.permutation(entry.features) < entry.categorical_features
    # Wide tables, such as chemical descriptors, hold many counts that are nearly always zero.
    sparse_share = 0.3 if entry.features >= _WIDE_FEATURES else 0.03
    columns = [
        _levels(random, entry.rows) if kind else _numbers(random, entry.rows, sparse_share)
        for kind in categorical
    ]
    target = _target(random, columns, entry.classes)
    if random.random() < 0.5:
        for position in random.choice(entry.features, max(entry.features // 5, 1), replace=False):
            gaps = random.random(entry.rows) < random.uniform(0.002, 0.3)
            columns[position] = columns[position].mask(gaps)
    features = pd.concat(columns, axis=1, keys=[f"x{i}" for i in range(entry.features)])
    folds = make_folds(target, entry.classes > 0, entry.repeats, seed)
    return Table(features, target, entry.problem_type, folds)


def _levels(random: np.random.Generator, rows: int) -> pd.Series:
    counts: list[Any] = [
        2,
        random.integers(3, 7),
        random.integers(7, 16),
        random.integers(16, 17 + rows // 50),
    ]
    count = int(random.choice(counts, p=[0.35, 0.42, 0.2, 0.03]))
    shares = np.arange(1, count + 1) ** -random.uniform(0.5, 2.0)
    if random.random() < 0.08:
        shares[-1] = shares.sum() * random.uniform(1, 4) / rows  # Absent from some folds.
    codes = random.choice(count, rows, p=shares / shares.sum())
    levels = pd.Categorical.from_codes(codes, [f"level {i}" for i in range(count)])
    return pd.Series(levels.remove_unused_categories())


def _numbers(random: np.random.Generator, rows: int, sparse_share: float) -> pd.Series:
    shares = [*np.array([0.46, 0.36, 0.18]) * (1 - sparse_share), sparse_share]
    kind = random.choice(["normal", "skewed", "count", "sparse"], p=shares)
    if kind == "normal":
        return pd.Series(random.normal(random.uniform(-50, 50), random.uniform(1, 20), rows))
    if kind == "skewed":
        return pd.Series(random.lognormal(2, random.uniform(0.3, 1.5), rows).round(1))
    if kind == "count":
        return pd.Series(random.poisson(random.uniform(0.5, 20), rows))
    return pd.Series(random.geometric(1 - random.uniform(3, 150) / (rows + 150), rows) - 1)


def _target(random: np.random.Generator, columns: list[pd.Series], classes: int) -> pd.Series:
    effects = []
    for position in random.permutation(len(columns))[:_INFORMATIVE_FEATURES]:
        column = columns[position]
        if column.dtype == "category":
            effects.append(random.normal(size=len(column.cat.categories))[column.cat.codes])
        else:
            effects.append(np.tanh((column - column.mean()).to_numpy() / (column.std() + 1e-9)))
    signal = random.normal(size=len(effects)) @ np.array(effects) + effects[0] * effects[-1]
    score = signal + random.normal(0, 0.5 * signal.std() + 1e-9, len(signal))
    if not classes:
        # The last bits of `@` and `tanh` depend on the CPU, and parts from two nodes must merge.
        return pd.Series(score.round(4), name="target")
    shares = np.arange(1, classes + 1) ** -random.uniform(0.3, 2.0)
    edges = np.quantile(score, np.cumsum(shares / shares.sum())[:-1])
    return pd.Series(np.digitize(score, edges), name="target", dtype="category")
