"""Finds the grid of cells in a text file, however a spreadsheet or a person saved it."""

import codecs
import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import pandas as pd

from harness.errors import InputError, tell
from harness.suites.limits import MAX_FILE_BYTES, check_size

if TYPE_CHECKING:
    from _csv import Reader

_DELIMITERS = "\t;|,"
_SAMPLE_ROWS = 200
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_INVISIBLE = str.maketrans({"\ufeff": "", "\u200b": "", "\xa0": " "})
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_TOTALS = re.compile(r"(grand |sub)?totals?:?|summe?:?", re.IGNORECASE)

Row = tuple[int, list[str]]
"""A line number and the line's cells."""


def open_checked(path: Path) -> BinaryIO:
    try:
        if not path.is_file():
            raise InputError("there is no such file. Check the path.")
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise InputError(
                f"it has {size:,} bytes, over the limit of {MAX_FILE_BYTES:,}. Use a sample."
            )
        return path.open("rb")
    except (OSError, ValueError) as error:
        raise InputError(f"it cannot be read: {error}.") from None


def read_cells(path: Path, encoding: str | None, limited: bool = True) -> tuple[pd.DataFrame, str]:
    """The cells as stripped text, indexed by line number, and the delimiter."""
    with open_checked(path) as file:
        text = _decode(file.read(), encoding)
    if stated := re.match(r'"?sep=(.)"?[\r\n]', text):
        delimiter, text = stated[1], text[stated.end() - 1 :]
    else:
        delimiter = max(_DELIMITERS, key=lambda candidate: _fit(text, candidate))
    rows = _rows(text, delimiter)
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    start = _header_position(sample)
    header_line, header = sample[start]
    named = max(position for position, name in enumerate(header) if name) + 1
    lines, body = [], []
    for line, cells in itertools.chain(sample[start + 1 :], rows):
        if cells[: len(header)] == header:
            continue  # Exports joined end to end repeat it.
        lines.append(line)
        body.append(_fitted(line, cells, header, header_line, named))
        if limited and len(body) % 1000 == 1:
            check_size(len(body), len(header))
    if not body:
        raise InputError("it has a header but no rows.")
    if start:
        tell(f"{path}: taking line {header_line} as the header, and the lines above as a title.")
    _refuse_totals(lines, body)
    return _named_columns(pd.DataFrame(body, index=lines, dtype=object), header), delimiter


def check_names(names: list[str]) -> None:
    name, count = Counter(names).most_common(1)[0] if names else ("", 0)
    if count > 1:
        raise InputError(f"{count} columns have the duplicate name {name!r}. Rename them.")


def place_of(column: pd.Series, text: str) -> str:
    """Names a cell of `read_cells`, for an error message."""
    return f"line {column.index[column == text][0]}, column {column.name!r}, holds {text!r}"


def _decode(content: bytes, stated: str | None) -> str:
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise InputError("it is a workbook or an archive. Save it as CSV, TSV or Parquet.")
    marked = [name for mark, name in _MARKS.items() if content.startswith(mark)]
    for encoding in marked[:1] or ([stated] if stated else ["utf-8", "cp1252"]):
        try:
            text = content.decode(encoding)
        except LookupError:
            raise InputError(f"suite.encoding={encoding} is no known encoding.") from None
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return unicodedata.normalize("NFC", text).translate(_INVISIBLE).rstrip("\x1a")
    raise InputError(
        "it is not text in a known encoding. Save it as UTF-8, or set suite.encoding=."
    )


def _reader(text: str, delimiter: str) -> "Reader":
    return csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = _reader(text, delimiter)
    line = 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if reader.line_num > line and any(_swallowed_rows(c, delimiter, cells) for c in cells):
                raise InputError(f"line {line} opens a quote that takes in whole rows. Close it.")
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line} cannot be read ({error}). Check its quotes.") from None


def _swallowed_rows(cell: str, delimiter: str, cells: list[str]) -> bool:
    counts = [line.count(delimiter) for line in cell.split("\n")]
    return len(counts) > 1 and sum(counts) >= max(len(cells) - 1, 2)


def _fit(text: str, delimiter: str) -> tuple[bool, int, int]:
    """How well a delimiter explains the first lines: the rows of equal width, then that width."""
    reader = _reader(text[: 2**20], delimiter)
    try:
        widths = Counter(len(cells) for cells in itertools.islice(reader, _SAMPLE_ROWS) if cells)
    except csv.Error:
        return False, 0, 0
    width, rows = widths.most_common(1)[0] if widths else (0, 0)
    # Decimal commas split rows as evenly as the true delimiter does, so they never win a tie.
    return width > 1, rows, width if delimiter != "," else 0


def _header_position(sample: list[Row]) -> int:
    if not sample:
        raise InputError("it is empty.")
    width = Counter(len(cells) for _, cells in sample).most_common(1)[0][0]
    if width < 2:
        raise InputError("it has one column. Separate cells by commas, semicolons or tabs.")
    filled = sorted(sum(map(bool, cells)) for _, cells in sample)[len(sample) // 2]
    for position, (line, cells) in enumerate(sample):
        named = [cell for cell in cells if cell]
        # A title fills few cells. A header may leave one open, above a column of row numbers.
        if cells[0].startswith("#") and len(cells) != width:
            continue
        if len(named) < max(2, filled - (not cells[0])) and (len(named) < 2 or len(cells) != width):
            continue
        if len(named) < filled - 1 and _names_below(sample[position + 1 :], filled):
            continue
        numbers = [cell for cell in named if _NUMBER.fullmatch(cell)]
        counts_up = numbers == [str(i) for i in range(len(numbers))] and len(numbers) > 2
        if 2 * len(numbers) >= len(named) and not counts_up:
            raise InputError(
                f"line {line} holds numbers where the column names belong. Add a header row "
                "with a name, not a number, for each column."
            )
        return position
    raise InputError("no line names all the columns. Add a header row.")


def _names_below(rows: list[Row], filled: int) -> bool:
    return any(
        sum(bool(cell) and not _NUMBER.fullmatch(cell) for cell in cells) >= filled
        for _, cells in rows[:10]
    )


def _fitted(
    line: int, cells: list[str], header: list[str], header_line: int, named: int
) -> list[str]:
    if len(cells) < named or any(cells[len(header) :]):
        raise InputError(
            f"line {line} has {len(cells)} cell(s), but the header on line {header_line} has "
            f"{named}. Remove notes, fill in the row, or quote cells that hold the delimiter."
        )
    return (cells + [""] * (len(header) - len(cells)))[: len(header)]


def _refuse_totals(lines: list[int], body: list[list[str]]) -> None:
    first = next(cell for cell in body[-1] if cell)
    if _TOTALS.fullmatch(first) and not any(first in cells for cells in body[:-1]):
        raise InputError(f"line {lines[-1]} looks like a row of totals. Remove it.")


def _named_columns(cells: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    for position, name in enumerate(header):
        column = cells[position]
        is_row_number = position == 0 and column.is_unique and column.str.isdigit().all()
        if not name and column.any() and not is_row_number:
            raise InputError(f"column {position + 1} has values but no name. Name it.")
    names = {position: name for position, name in enumerate(header) if name}
    check_names(list(names.values()))
    return cells[list(names)].rename(columns=names)
