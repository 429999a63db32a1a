"""Finds the grid of cells in a text file, by the name of a column that it must have."""

import csv
import io
import itertools
import lzma
import re
import tarfile
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import chardet
import pandas as pd
import pyarrow as pa
from pandas.io.common import get_handle

from harness import disk
from harness.errors import InputError, tell
from harness.suites.limits import MAX_FILE_BYTES, check_size

MOSTLY = 0.5
"""A column of text is worth a warning if this share of its cells are numbers or dates."""
_DELIMITERS = "\t;|,"
_OTHER_FORMATS = {".arff", ".html", ".json", ".jsonl", ".libsvm", ".ndjson", ".svm", ".xml"}
_SAMPLE_ROWS = 200
_CHUNK_CELLS = 2**20
_UNPACKING = (EOFError, ImportError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")

Row = tuple[int, list[str]]
"""A line number and the line's cells."""


def check_file(path: Path) -> None:
    if path.is_dir() and any(path.iterdir()):
        return
    if not path.is_file():
        raise InputError("there is no such file. Check the path.")
    _check_bytes(path.stat().st_size)
    if disk.is_lfs_pointer(path):
        raise InputError("it is a Git LFS pointer, and not the table. Run `git lfs pull`.")
    if other := _OTHER_FORMATS.intersection(suffix.lower() for suffix in path.suffixes):
        raise InputError(f"{other.pop()} files are not read. Save it as CSV, TSV or Parquet.")


def read_cells(
    path: Path, encoding: str | None, key: str, limited: bool = True
) -> tuple[dict[str, pd.Series], str, str]:
    """Each column as stripped text, indexed by line number; the delimiter; the encoding."""
    try:
        with _open_text(path, encoding) as text:
            head = list(itertools.islice(text, 10 * _SAMPLE_ROWS))
            if any(line.lower().startswith("@attribute") for line in head):
                raise InputError("it is an ARFF file. Save it as CSV, TSV or Parquet.")
            delimiter = max(_DELIMITERS, key=lambda each: _fit(head, each, key))
            rows = _rows(itertools.chain(head, text), delimiter)
            sample = list(itertools.islice(rows, _SAMPLE_ROWS))
            start = _header_position(sample, key)
            _check_header(sample[start], sample[start + 1 :], key)
            body = itertools.chain(sample[start + 1 :], rows)
            columns = _named(_columns(body, *sample[start], limited))
    except (UnicodeError, LookupError) as error:
        raise InputError(f"it is not text ({error}). Set suite.encoding=.") from None
    except (OSError, ValueError, RuntimeError, zlib.error, *_UNPACKING) as error:
        raise InputError(f"it cannot be read: {error}.") from None
    if start:
        tell(f"{path}: taking line {sample[start][0]} as the header, and those above as a title.")
    return columns, delimiter, text.encoding


def check_names(names: list[str]) -> None:
    name, count = Counter(names).most_common(1)[0] if names else ("", 0)
    if count > 1:
        raise InputError(f"{count} columns have the duplicate name {name!r}. Rename them.")


def loosely(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", _trim(name)).casefold())


class NotPlain(Exception):
    """A column looks like numbers or dates but for some cells, and so stays text."""

    def __init__(self, column: pd.Series, odd: pd.Series, kind: str) -> None:
        values = column[odd.to_numpy(bool)].drop_duplicates()
        shown = ", ".join(f"{value!r:.40} (line {line})" for line, value in values.iloc[:3].items())
        more = f" and {len(values) - 3} more" * (len(values) > 3)
        super().__init__(
            f"column {column.name!r} is read as text, not as {kind}, because of {shown}{more}. "
            "If that is wrong, correct or empty those cells."
        )


def refusal(column: pd.Series, wrong: pd.Series, why: str) -> InputError:
    """Names the first cell that `wrong` marks."""
    line = wrong.index[wrong.to_numpy(bool).argmax()]
    return InputError(f"line {line}, column {column.name!r}, holds {column[line]!r}, {why}")


def _check_bytes(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"it is over the limit of {MAX_FILE_BYTES:,} bytes. Use a sample.")


def _open_text(path: Path, encoding: str | None) -> io.TextIOWrapper:
    check_file(path)
    content = io.BytesIO()
    with get_handle(path.absolute(), "rb", compression="infer", is_text=False) as file:
        while block := file.handle.read(2**24):
            content.write(block)
            _check_bytes(content.tell())
    data = content.getvalue()
    if (encoding := encoding or chardet.detect(data, max_bytes=len(data) + 1)["encoding"]) is None:
        raise InputError("it is a workbook or another binary file. Save it as CSV, TSV or Parquet.")
    return io.TextIOWrapper(io.BytesIO(data), encoding)


def _trim(name: str) -> str:
    return name.strip().strip("\ufeff\u200b")


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            # Two ditto marks are valid CSV for one cell that holds the rows between them.
            if reader.line_num > line and any("\n" in c and c[0] == delimiter for c in cells):
                raise csv.Error("it takes in whole rows")
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line} opens a quote that does not end with its cell ({error}). "
                         "Close it, or double it.") from None  # fmt: skip


def _fit(lines: list[str], delimiter: str, key: str) -> tuple[bool, int, bool]:
    """Whether it sets `key` apart, and how many rows are then as wide as the header."""
    try:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        sample = list(enumerate(itertools.islice(filter(None, reader), _SAMPLE_ROWS)))
        header = sample[_header_position(sample, key)][1]
    except (csv.Error, InputError):
        return False, 0, False
    # Decimal commas split rows as evenly as the true delimiter does, so they never win a tie.
    return _has(header, key), sum(len(row) == len(header) for _, row in sample), delimiter != ","


def _has(cells: list[str], key: str) -> bool:
    return loosely(key) in map(loosely, cells)


def _header_position(sample: list[Row], key: str) -> int:
    """A title fills fewer cells. A header may leave the first open, above row numbers."""
    if not sample:
        raise InputError("it is empty.")
    filled = [sum(map(bool, map(str.strip, cells[1:]))) for _, cells in sample]
    if not any(filled):
        raise InputError("it has one column. Separate cells by commas, semicolons or tabs.")
    width = Counter(len(cells) for _, cells in sample).most_common(1)[0][0]
    top = [i for i, (_, cells) in enumerate(sample) if filled[i]][:30]
    return max(top, key=lambda i: (_has(sample[i][1], key), min(filled[i], width - 1)))


def _check_header(header: Row, below: list[Row], key: str) -> None:
    """Years may name columns, so numbers count against a header only if nothing speaks for it."""
    line, names = header
    columns = itertools.zip_longest(*(cells for _, cells in below), fillvalue="")
    numbers = repeated = 0
    for name, column in zip(map(_trim, names), columns, strict=False):
        cells = set(map(str.strip, column)) - {""}
        if _NUMBER.fullmatch(name):
            numbers += 1
        elif name and name not in cells and any(map(_NUMBER.fullmatch, cells)):
            return
        else:
            repeated += sum(name in row for _, row in below if row != names) > 1 and name in cells
    if repeated > len(names) // 2 or (numbers and (repeated or not _has(names, key))):
        raise InputError(
            f"line {line} holds values where the column names belong: the header row is missing. "
            f"Add a header row that names {key!r} and every other column."
        )


def _columns(rows: Iterator[Row], at: int, header: list[str], limited: bool) -> list[pd.Series]:
    width, named = len(header), max(i for i, name in enumerate(header) if name.strip()) + 1
    # Exports that were joined repeat their header.
    repeats = None if all(map(_NUMBER.fullmatch, header)) else header
    chunks: list[list[pa.Array]] = [[] for _ in header]
    lines: list[int] = []
    while chunk := list(itertools.islice(rows, _CHUNK_CELLS // width + 1)):
        chunk = [row for row in chunk if row[1] != repeats]
        for line, cells in (row for row in chunk if len(row[1]) != width):
            if len(cells) < named or any(map(str.strip, cells[width:])):
                raise InputError(
                    f"line {line} has {len(cells)} cell(s), but the header on line {at} has "
                    f"{named}. Remove notes, fill in the row, or quote cells with the delimiter."
                )
            cells[:] = (cells + [""] * width)[:width]
        lines += (line for line, _ in chunk)
        check_size(len(lines) if limited else 1, width, len(lines) * width)
        for parts, column in zip(
            chunks, zip(*(row for _, row in chunk), strict=True), strict=False
        ):
            parts.append(pa.array(map(str.strip, column), pa.string(), size=len(column)))
    if not lines:
        raise InputError("it has a header but no rows.")
    index = pd.Index(lines)
    chunks.reverse()  # Joined and freed one by one: Arrow compiles a pattern anew for each chunk.
    texts = (pd.arrays.ArrowExtensionArray(pa.concat_arrays(chunks.pop())) for _ in header)
    return [pd.Series(t, index, name=_trim(name)) for t, name in zip(texts, header, strict=True)]


def _named(columns: list[pd.Series]) -> dict[str, pd.Series]:
    """pandas and R write their row numbers, or row names, into a first column with no name."""
    for position, column in enumerate(columns[1:], 2):
        if not column.name and (column != "").any():
            raise InputError(f"column {position} has values but no name. Name it.")
    check_names([column.name for column in columns if column.name])
    return {column.name: column for column in columns if column.name}
