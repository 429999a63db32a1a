"""Manifests, and the splits that they name."""

import pandas as pd
import pytest

from harness.errors import InputError
from harness.suites.folds import folds_from_test_rows
from tests.harness.suites.own_table import CLEAN, prepare


@pytest.fixture
def manifest(tmp_path):
    def manifest(text, test_rows=None):
        (tmp_path / "t.csv").write_text(CLEAN)
        (tmp_path / "m.csv").write_text(text)
        pd.DataFrame(test_rows, columns=["repeat", "fold", "rowid"]).to_csv(
            tmp_path / "s.csv", index=False
        )
        return prepare(f"suite.manifest={tmp_path / 'm.csv'}")

    return manifest


def test_a_manifest_as_a_spreadsheet_saves_it(manifest):
    clean = manifest("name,file,target,problem_type\nt,t.csv,Label,binary\n")
    assert (
        manifest(
            "\ufeffMy tables;;;\n\n Name ;FILE;Target;Problem Type\n"
            "t; .\\t.csv ;label;Binary\n;;;\n"
        )
        == clean
    )
    assert manifest("file,target,remarks\nt.csv,Label,mine\n") == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,file,target\nx,t.csv,Label\nx,t.csv,Flag\n", "line 3 repeats the name"),
        ("file,target,split\nt.csv,Label,s.csv\n", "its columns are"),
        ("file,target,problem_type\nt.csv,Label,multiclass\n", "must be binary"),
        ("file,target,problem_type\nt.csv,Label,regression\n", "finite numbers"),
        ("file,target\ngone.csv,Label\n", "no such file"),
    ],
)
def test_a_bad_manifest(manifest, text, message):
    with pytest.raises(InputError, match=message):
        manifest(text)


@pytest.mark.parametrize(
    ("test_rows", "message"),
    [
        ([(0, 0, 0), (0, 0, 2), (0, 1, 2)], "overlap"),
        ([(0, 0, 0), (0, 0, 8)], "out of range"),
        ([(0, 0, 0), (0, 0, 1.5)], "whole number"),
        ([(0, 0, 0), (0, 0, 1)], "one class only"),
        ([(0, 0, row) for row in (0, 1, 2, 4, 5)], "never trains on it"),
        ([(0, 0, row) for row in range(8)], "to train on"),
    ],
)
def test_bad_splits(manifest, test_rows, message):
    with pytest.raises(InputError, match=message):
        manifest("file,target,splits\nt.csv,Label,s.csv\n", test_rows)


def test_the_real_tables_make_483_splits(real_data):
    datasets = prepare(f"suite.manifest={real_data / 'tables' / 'manifest.csv'}")
    assert (len(datasets), sum(len(dataset.splits) for dataset in datasets)) == (28, 483)


def test_a_splits_file_keeps_its_order_fold_by_fold():
    listed = pd.DataFrame({"repeat": 0, "fold": [1, 0, 2, 0, 1], "rowid": [4, 3, 5, 0, 1]})
    train, test = folds_from_test_rows(listed, 6)[0, 0]
    assert (train.tolist(), test.tolist()) == ([4, 1, 5, 2], [3, 0])
