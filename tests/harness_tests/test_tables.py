"""Users' own tables: the same result however they were saved, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest

from harness import suites
from harness.compose import compose
from harness.errors import InputError
from harness.suites import delimited, limits

TABLE = pd.DataFrame(
    {
        "Size": [1250.5, 2.25, -3.0, np.nan, 5.5, 6.125, 7.0, 8.75],
        "Count": range(8),
        "Town": ["Köln", "Zürich", "a, b", "None"] * 2,
        "Day": pd.date_range("2024-01-09", periods=8),
        "Flag": [True, False] * 4,
        "Label": ["yes", "yes", "no", "no"] * 2,
    }
)
CLEAN = TABLE.to_csv(index=False)


def prepare(*overrides):
    config = compose(["suite=files", "suite.repeats=1", *overrides])
    return suites.prepare(config, suites.select(config))


@pytest.fixture
def read(tmp_path):
    def read(content, *overrides):
        (tmp_path / "table.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return prepare(f"suite.table={tmp_path / 'table.csv'}", "suite.target=Label", *overrides)[0]

    return read


def with_column(**columns):
    return TABLE.assign(**columns).to_csv(index=False)


SAME = {
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "parquet": TABLE.to_parquet(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "title": f"Sales, 2024\nExported on Monday\n\n{CLEAN}",
    "padded title": f"Sales,,,,,\nRegion:,North,,,,\n,,,,,\n{CLEAN}",
    "sep line": "sep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "header spelling": CLEAN.replace("Label", " LABEL ").replace("Size", "size "),
    "row numbers": TABLE.to_csv(),
    "thousands": CLEAN.replace("1250.5", '"1,250.50"'),
    "a dash for a gap": TABLE.to_csv(index=False, na_rep="-"),
    "truth in capitals": CLEAN.replace("True", "TRUE").replace("False", "FALSE"),
    **{
        f"dates {f}": TABLE.to_csv(index=False, date_format=f)
        for f in ("%d.%m.%Y", "%m/%d/%y", "%d-%b-%Y", "%B %d, %Y")
    },
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_other_spellings_give_the_same_table(read, content):
    assert read(content) == read(CLEAN)


def test_the_values_are_the_right_ones(read):
    table, _ = read(SAME["semicolons and decimal commas"]).load(compose([]).cache())
    expected = TABLE.astype({"Town": "category", "Label": "category"})
    pd.testing.assert_frame_equal(table.set_axis(TABLE.columns, axis=1), expected)


EARLY_DAYS = TABLE.assign(Day=pd.date_range("2024-01-02", periods=8))
THOUSANDTHS = TABLE.assign(Size=np.arange(8) + 1.125)
REFUSED = {
    "no column 'Label'": CLEAN.replace("Label", "Class"),
    "empty in 1 row(s), first in data row 8": with_column(Label=[*"aaaabbb", None]),
    "may be a class or an empty": with_column(Label=["NA", "EU"] * 4),
    "one class": with_column(Label="yes"),
    "fewer than the 3 folds": with_column(Label=[*"aaaaaabb"]),
    "classes or amounts": with_column(Label=[1, 2, 3, 4] * 2),
    "duplicate name 'Size'": CLEAN.replace("Count", "Size"),
    "suite.date_order": EARLY_DAYS.to_csv(index=False, date_format="%d/%m/%Y"),
    "suite.decimal": THOUSANDTHS.to_csv(index=False, sep=";", decimal=","),
    "line 3, column 'Size', holds '2.2x5'": CLEAN.replace("2.25", "2.2x5"),
    "which is no date": CLEAN.replace("2024-01-10", "2024-02-31"),
    "line 10 has 1 cell": CLEAN + "Source: our own survey\n",
    "row of units": CLEAN.replace("\n", "\n-,-,name,,,label\n", 1),
    "row of totals": CLEAN + "Total,28,,,,\n",
    "opens a quote": CLEAN.replace("Köln", '"Köln', 1),
    "no rows": CLEAN.partition("\n")[0],
    "Add a header row": "1.5,2,3\n" * 9,
    "is empty": "",
    "workbook": b"PK\x03\x04...",
    "whole Parquet": TABLE.to_parquet()[:-20],
    "holds mixed values": TABLE.assign(Town=[[1]] * 8).to_parquet(),
}


@pytest.mark.parametrize(("message", "content"), REFUSED.items(), ids=REFUSED)
def test_what_is_wrong_or_ambiguous_is_refused_with_its_cause(read, message, content):
    with pytest.raises(InputError) as refusal:
        read(content)
    assert message in str(refusal.value)


def test_an_option_settles_what_is_ambiguous(read):
    assert read(REFUSED["suite.date_order"], "suite.date_order=dmy") == read(
        EARLY_DAYS.to_parquet()
    )
    assert read(REFUSED["suite.decimal"], "suite.decimal=comma") == read(THOUSANDTHS.to_parquet())


@pytest.mark.parametrize("content", [CLEAN, TABLE.to_parquet()], ids=["csv", "parquet"])
@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (limits, "MAX_ROWS"),
        (limits, "MAX_COLUMNS"),
        (limits, "MAX_CELLS"),
        (delimited, "MAX_FILE_BYTES"),
    ],
)
def test_limits(read, monkeypatch, content, module, limit):
    monkeypatch.setattr(module, limit, 5)
    with pytest.raises(InputError, match="over the limit of 5"):
        read(content)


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


def test_the_real_tables_make_294_splits(real_data):
    datasets = prepare(f"suite.manifest={real_data / 'tables' / 'manifest.csv'}")
    assert (len(datasets), sum(len(dataset.splits) for dataset in datasets)) == (14, 294)
