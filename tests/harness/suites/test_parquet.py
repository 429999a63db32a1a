"""Parquet as Spark, Impala and DuckDB write it, and one table in several formats."""

import datetime
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.config.compose import compose
from harness.errors import InputError
from tests.harness.suites.own_table import TABLE, prepare


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.parquet"


def read(path, *overrides):
    (dataset,) = prepare(f"suite.table={path}", "suite.target=Label", *overrides)
    return dataset.load(compose([]).cache(), names=True)[0]


def test_a_folder_of_parts_is_one_table_even_if_a_later_part_has_more_columns(path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    TABLE[:4].drop(columns="Count").to_parquet(path / "part-0.parquet", index=False)
    TABLE[4:].to_parquet(path / "part-1.parquet", index=False)
    assert read(path)["Count"].fillna(-1).tolist() == [-1] * 4 + [4, 5, 6, 7]
    (path / "_delta_log").mkdir()
    with pytest.raises(InputError, match="transaction log"):
        read(path)


def test_partitions_are_columns(path):
    TABLE.assign(Region=["east", "west"] * 4).to_parquet(path, partition_cols=["Region"])
    found = read(path).sort_values("Count")
    assert (found["Region"].tolist(), len(found.columns)) == (["east", "west"] * 4, 7)


def test_sparks_timestamps_impalas_text_and_uuids(path):
    ends = [datetime.datetime(9999, 12, 31), datetime.datetime(2023, 3, 6)] * 4
    keys = [uuid.UUID(int=n % 2) for n in range(8)]
    columns = {
        "ends": pa.array(ends, pa.timestamp("us")),
        "town": ["Köln".encode(), b"Brill"] * 4,
        "key": pa.array([key.bytes for key in keys], pa.uuid()),
        "Label": TABLE["Label"],
    }
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table(columns), path, **options)
    assert read(path).iloc[0].tolist() == ["9999-12-31", "Köln", str(keys[0]), "yes"]


def test_categories_of_whole_numbers_stay_labels(path):
    classes = pd.Categorical(np.arange(75) % 25)
    pd.DataFrame({"district": classes.codes % 2 * 4100.0, "Label": classes}).astype(
        {"district": "category"}
    ).to_parquet(path)
    assert [len(column.cat.categories) for _, column in read(path).items()] == [2, 25]


def test_a_csv_and_a_parquet_file_give_the_same_inputs(path):
    table = pd.concat([TABLE] * 5, ignore_index=True).assign(
        phrases=pd.Categorical(["no checking account at all", "less than 200 DM", None, "a"] * 10),
        gaps=["north", None] * 20,
        dates=["2024-01-15", "2024-02-16"] * 20,
        versions=["1.2.10", "2.14.12"] * 20,
        prose=[f"crate {n} is dented and late" for n in range(40)],
    )
    table.to_parquet(path)
    table.to_csv(csv := path.with_suffix(".csv"), index=False)
    pd.testing.assert_frame_equal(read(csv), read(path))
    assert read(csv).dtypes[["phrases", "prose"]].tolist() == ["category", object]


def test_columns_are_dropped_and_typed_alike_in_both_formats(path):
    table = TABLE.assign(**{"zip code": [10115, 904] * 4, "id, häuser": range(8)})
    table.to_parquet(path)
    table.to_csv(csv := path.with_suffix(".csv"), index=False)
    keys = "suite.drop=['id, häuser',Day]", "suite.types.zip code=labels", "suite.types.Town=text"
    found = read(csv, *keys)
    pd.testing.assert_frame_equal(found, read(path, *keys))
    assert list(found) == ["Size", "Count", "Town", "Flag", "zip code", "Label"]
    assert (found["zip code"].cat.categories.tolist(), found["Town"].dtype) == (
        [904, 10115],
        object,
    )
    for key, said in {
        "suite.drop=[Sise]": "no column 'Sise'",
        "suite.drop=[Label]": "names the target",
        "suite.types.Town=numbers": "does not fit",
        "suite.types.Town=words": "'numbers', 'labels'",
    }.items():
        with pytest.raises(InputError, match=said):
            read(csv, key)


def test_a_class_too_rare_for_a_bag_is_named(path):
    pd.DataFrame({"x": range(60), "Label": ["fraud"] * 6 + ["fine"] * 54}).to_parquet(path)
    with pytest.raises(InputError, match=r"4 row.s. of class 'fraud'"):
        read(path, "protocol=bagged")
