"""Users' own tables: the same result however they were saved, or a message that names the cause."""

import gzip
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from harness.config.compose import compose
from harness.errors import InputError
from harness.suites import delimited, limits
from tests.harness.suites.own_table import CLEAN, TABLE, prepare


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
    "windows": CLEAN.replace("\n", "\r\n"),
    "title": f"Sales, 2024\nExported on Monday\n\n{CLEAN}",
    "padded title": f"Sales,,,,,\nRegion:,North,,,,\n,,,,,\n{CLEAN}",
    "sep line": "sep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "header spelling": CLEAN.replace("Label", " LABEL ").replace("Size", "size "),
    "row numbers": TABLE.to_csv(),
    "row numbers that start again": TABLE.set_axis([0, 1, 2, 3] * 2).to_csv(),
    "row names": TABLE.set_axis([*"abcdefgh"]).to_csv(),
    "an infinity for a gap": TABLE.fillna({"Size": np.inf}).to_csv(index=False),
    "thousands": CLEAN.replace("1250.5", '"1,250.50"'),
    "a dash for a gap": TABLE.to_csv(index=False, na_rep="-"),
    "money": with_column(
        Size=["$1,250.50", "$2.25", "($3.00)", "", "$5.50", "$6.125", "$7", "$8.75"]
    ),
    "full-width digits": with_column(Count=[chr(0xFF10 + i) for i in range(8)]).encode("utf-8-sig"),
    "per cent": with_column(Count=[f"{100 * i}%" for i in range(8)]),
    "pounds from Windows": with_column(Count=[f"£{i}" for i in range(8)]).encode("cp1252"),
    "joined exports": CLEAN.replace("\n5.5", f"\n{CLEAN.splitlines()[0]}\n5.5"),
    "truth in capitals": CLEAN.replace("True", "TRUE").replace("False", "FALSE"),
    **{
        f"dates {f}": TABLE.to_csv(index=False, date_format=f)
        for f in ("%d.%m.%Y", "%m/%d/%y", "%d-%b-%Y", "%B %d, %Y", "%Y%m%dT%H%M%S")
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
    "Git LFS pointer": "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 40960\n",
    "ARFF": "% made up\n@relation parts\n@attribute Label {a,b}\n@data\na\nb\n",
    "line 10 has 1 cell": CLEAN + "Source: our own survey\n",
    "row of units": CLEAN.replace("\n", "\n-,-,name,,,label\n", 1),
    "row of totals": CLEAN + "Total,28,,,,\n",
    "opens a quote": CLEAN.replace("Köln", '"Köln', 1),
    "adds up the others": CLEAN + "1277.125,28,Gesamt,,,yes\n",
    "header row is missing": "20, south, 0, 0, yes\n21, north, 0, 0, no\n" * 4,
    "dmy, mdy or ymd": with_column(Day=["24-01-15", "23-11-28"] * 4),
    "drops every feature ('Note')": TABLE[["Label"]].assign(Note=[*"abcdefgh"]).to_csv(index=False),
    "under 1e+18": with_column(Label=[1e46, *np.arange(7) / 3]),
    "takes in whole rows": CLEAN.replace("Zürich", '"').replace('"a, b"', "c"),
    "'Size' holds 1e+300": with_column(Size=1e300 / np.arange(1, 9)),
    "read as utf-8; if that is wrong, give suite.encoding": CLEAN.replace("Label", "Größe"),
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


def column_of(read, content, *overrides):
    return read(content, *overrides).load(compose([]).cache())[0].x0.tolist()


AS_WRITTEN = {
    "versions": ["1.2.10", "1.3.11", "2.14.12", "1.2.11"],
    "grades": ["1-", "2", "2-", "3"],
    "long ids": [str(1234567890123456789 + i) for i in range(4)],
    "padded codes": ["01", "1", "02", "2"],
    "codes like exponents": ["1e999", "2e10", "3e1", "4e2"],
    "phone numbers": [f"555.123.10{i}" for i in range(4)],
    "two currencies": ["$5", "€5", "$6", "€6"],
    "never": ["9999-12-31", "2024-01-15", "2024-01-16", "2024-01-17"],
    "addresses": ["12 High St,\nLeeds, UK", 'a "b"', "u;v", "c"],
}


@pytest.mark.parametrize("values", AS_WRITTEN.values(), ids=AS_WRITTEN)
def test_what_a_conversion_would_spoil_stays_as_written(read, values):
    assert column_of(read, with_column(Size=values * 2)) == values * 2


@pytest.mark.parametrize(
    ("values", "odd"),
    [
        (["1.5", "2.2x5", *"345678"], "'2.2x5'"),
        (["<2", *"345678", ">15"], "'<2' (line 2), '>15'"),
        (["2024-02-31", *[f"2024-01-1{day}" for day in range(7)]], "'2024-02-31'"),
        (["18.30.00", "22.00.00", "18.00.00", "09.15.00"] * 2, "'18.30.00'"),
    ],
)
def test_what_is_not_plainly_numbers_or_dates_is_text_with_a_warning(read, capsys, values, odd):
    assert column_of(read, with_column(Size=values)) == values
    warning = capsys.readouterr().err
    assert ("'Size'" in warning, odd in warning) == (True, True), warning


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("codes", [["1,2", "1,3"] * 4, [f"555.123.10{i}" for i in range(8)]])
def test_a_column_of_codes_never_turns_decimals_into_thousands(read, delimiter, codes):
    content = THOUSANDTHS.assign(Count=codes).to_csv(index=False, sep=delimiter)
    if delimiter == ";":
        with pytest.raises(InputError, match=r"suite\.decimal"):
            read(content)
    options = ["suite.decimal=point"] * (delimiter == ";")
    assert column_of(read, content, *options) == THOUSANDTHS.Size.tolist()


def test_a_column_of_amounts_shows_the_files_decimal_mark(read):
    table = THOUSANDTHS.assign(Count=np.arange(8) + 0.5)
    assert read(table.to_csv(index=False, sep=";", decimal=",")) == read(table.to_parquet())


def test_times_of_day_and_their_zones(read):
    times = ["2024-01-15T23:30:00+02:00", "Mon, 15 Jan 2024 9:30 pm", "2024/01/15 21:30:00.0", ""]
    found = column_of(read, with_column(Size=times * 2))
    assert found[:4] == [pd.Timestamp("2024-01-15 21:30")] * 3 + [pd.NaT]


@pytest.mark.parametrize("names", [["2019", "2020", "2021"], ["a;b", "c;d", "e|f"]])
def test_any_names_that_pandas_writes(read, names):
    renamed = TABLE.rename(columns=dict(zip(TABLE.columns, names, strict=False)))
    assert read(renamed.to_csv(index=False)) == read(CLEAN)


@pytest.mark.parametrize(
    ("encoding", "towns", "stated"),
    [
        ("cp1251", ["Москва", "Казань"], False),
        ("cp932", ["東京", "大阪"], False),
        ("cp1250", ["Łódź", "Plzeň"], True),
        ("cp1250", ["Kraków", "Łódź"], False),
    ],
)
def test_encodings(read, encoding, towns, stated):
    content = TABLE.assign(Size=towns * 4, Town="x").to_csv(index=False).encode(encoding)
    assert column_of(read, content, *[f"suite.encoding={encoding}"] * stated) == towns * 4


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_a_compressed_file_is_read_or_named_if_it_is_cut(read, tmp_path, suffix):
    TABLE.to_csv(path := tmp_path / f"table.csv.{suffix}", index=False)
    assert prepare(f"suite.table={path}", "suite.target=Label") == [read(CLEAN)]
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="cannot be read"):
        prepare(f"suite.table={path}", "suite.target=Label")


def test_the_size_limit_holds_for_what_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_FILE_BYTES", 10_000)
    (path := tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode() * 100))
    with pytest.raises(InputError, match="over the limit of 10,000"):
        prepare(f"suite.table={path}", "suite.target=Label")


def test_cells_are_never_all_python_objects(read, monkeypatch):
    monkeypatch.setattr(delimited, "_CHUNK_CELLS", 1000)
    values = np.random.default_rng(0).normal(size=(5000, 20)).round(4)
    content = pd.DataFrame(values).add_prefix("x").assign(Label=values[:, 0]).to_csv(index=False)
    read(CLEAN)
    tracemalloc.start()
    read(content.encode())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24 + 50 * values.size  # One block, and less than a Python string for a cell.


PARQUET = {
    "a named index": TABLE.set_index("Size"),
    "a level without a name": TABLE.set_index(["Size", TABLE.index * 2]),
    "an index that is also a column": TABLE.set_index("Size", drop=False),
    "Arrow's types": pa.table(TABLE).to_pandas(types_mapper=pd.ArrowDtype),
    "nullable types": TABLE.convert_dtypes(),
}


@pytest.mark.parametrize("table", PARQUET.values(), ids=PARQUET)
def test_parquet_keeps_its_index_and_its_types(read, table):
    assert read(table.to_parquet()) == read(CLEAN)


def test_a_far_date_in_parquet_reads_as_in_csv(read):
    table = TABLE.assign(Day=np.array(AS_WRITTEN["never"] * 2, "datetime64[D]").tolist())
    assert read(table.to_parquet()) == read(table.to_csv(index=False))


def test_the_dry_run_and_the_log_list_each_columns_type(lab):
    (lab.folder / "t.csv").write_text(CLEAN)
    lab.manifest.write_text("file,target\nt.csv,Label\n")
    listing = """Columns of 't':
  'Size': numbers, such as '1250.5'; 1 missing
  'Count': whole numbers, such as '0'
  'Town': 4 labels, such as 'Köln'
  'Day': dates, such as '2024-01-09 00:00:00'
  'Flag': truth values, such as 'True'
  'Label' (the target): 2 labels, such as 'yes'
  The file was read as utf-8.
"""
    assert (lab.run("dry_run=true"), listing in lab.stdout) == (0, True)
    assert (lab.run("candidates=[]"), listing in lab.output) == (0, True)
    assert (lab.out / "logs" / "columns.log").read_text() == listing
