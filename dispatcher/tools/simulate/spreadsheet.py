"""Reads a CSV file as spreadsheets save it, with errors that name the file and the line.

A spreadsheet's locale decides what separates cells, decimals and thousands. The header shows the
first. A number such as `1.234` is read as the file's other numbers are written, or else refused.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from dispatcher.settings.errors import ConfigurationError

MAX_BYTES = 32 << 20
MAX_ROWS = 200_000
MAX_COLUMNS = 100

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS, _HEADER_WITHIN_CHARACTERS = 20, 1 << 16
_SEPARATOR_LINE = re.compile(r'"?sep=([^\r\n"])"?[,;\t ]*(?=[\r\n])', re.IGNORECASE)
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx, .ods and .numbers; .xls
_SAVE_AS = 'save it as "CSV UTF-8"'

_SPACING = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_NUMBERS = {
    mark: re.compile(
        rf"(?P<sign>[+-]?)(?=[{mark}]?\d)"
        rf"(?P<whole>\d{{0,30}}|[1-9]\d{{0,2}}(?:[{other}{_SPACING}]\d{{3}}){{1,9}}(?![eE]))"
        rf"(?:[{mark}](?P<fraction>\d{{0,30}}))?(?:[eE](?P<exponent>[+-]?\d{{1,3}}))?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
"""By decimal mark."""


class Row(NamedTuple):
    line: int
    cells: list[str]


class Sheet:
    """A header and the rows below it. Cells are stripped, and empty rows are left out."""

    def __init__(self, file: Path, names_a_column: Callable[[str], bool]) -> None:
        """`names_a_column` tells the header from a title above it."""
        self.file = file
        text = _text_of(file)
        declared = _SEPARATOR_LINE.match(text)
        text = text[declared.end() :] if declared else text
        self.separator, line = _find_header(text, declared[1] if declared else None, names_a_column)
        rows = self._rows_of(text)
        self.above: list[Row] = []
        for row in rows:
            if row.line >= line:
                self.header = row
                break
            self.above.append(row)
        else:
            raise ConfigurationError(f"{file} is empty")
        if sum(map(bool, self.header.cells)) > MAX_COLUMNS:
            raise self.error(self.header.line, f"there may be at most {MAX_COLUMNS} columns")
        self.rows = list(islice(rows, MAX_ROWS))
        if extra := next(rows, None):
            raise self.error(extra.line, f"there may be at most {MAX_ROWS:,} rows; split the file")

    def error(self, line: int, cause: str, column: str = "") -> ConfigurationError:
        where = f" column {column}:" if column else ""
        return ConfigurationError(f"{self.file}:{line}:{where} {cause}")

    def check_widths(self) -> None:
        """A cell too few or too many would put a row's other values in the wrong columns."""
        width = len(self.header.cells)
        named = max(index for index, cell in enumerate(self.header.cells, 1) if cell)
        is_even = len({len(row.cells) for row in self.rows}) == 1
        for line, cells in self.rows:
            only_padding_differs = is_even and len(cells) >= named and not any(cells[width:])
            if len(cells) != width and not only_padding_differs:
                advice = (
                    f"put quotes around a value that has {self.separator!r} in it"
                    if len(cells) > width
                    else f"an empty cell needs its {self.separator!r} too"
                )
                cause = f"the header has {width} cells, and this row has {len(cells)}; {advice}"
                raise self.error(line, cause)

    def _rows_of(self, text: str) -> Iterator[Row]:
        try:
            yield from _rows_of(text, self.separator, strict=True)
        except _BadRow as error:
            cause = "a quote is not closed, text follows one, or a cell is far too long"
            raise self.error(error.line, cause) from None


class _BadRow(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


def _text_of(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigurationError(f"cannot read {file}: {error.strerror}") from None
    if content.startswith(_WORKBOOK_SIGNATURES):
        raise ConfigurationError(f"{file} is a workbook or an archive, not CSV; {_SAVE_AS}")
    if len(content) > MAX_BYTES:
        raise ConfigurationError(f"{file} may be at most {MAX_BYTES >> 20} MiB; split it")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise ConfigurationError(f"{file}:{line}: this is not UTF-8 text; {_SAVE_AS}") from None
    if "\0" in text:
        raise ConfigurationError(f"{file} has null bytes, so it is not UTF-8 text; {_SAVE_AS}")
    return text


def _find_header(
    text: str, separator: str | None, names_a_column: Callable[[str], bool]
) -> tuple[str, int]:
    """The separator and the line that give the most known columns. The first wins a tie."""
    start = text[:_HEADER_WITHIN_CHARACTERS]
    known = {
        (each, row.line): sum(map(names_a_column, row.cells))
        for each in separator or _SEPARATORS
        for row in islice(_rows_of(start, each, strict=False), _HEADER_WITHIN_ROWS)
    }
    return max(known, key=known.__getitem__, default=(",", 1))


def _rows_of(text: str, separator: str, *, strict: bool) -> Iterator[Row]:
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(cells) and any(stripped := [cell.strip() for cell in cells]):
                yield Row(line, stripped)
            line = reader.line_num + 1
    except csv.Error:
        raise _BadRow(line) from None


def readings_of(cell: str) -> dict[str, Decimal]:
    """What the number is with each decimal mark that could be meant. Empty if it is no number."""
    readings = {}
    for mark, pattern in _NUMBERS.items():
        if match := pattern.fullmatch(cell.replace("\N{MINUS SIGN}", "-")):
            whole = "".join(filter(str.isdigit, match["whole"]))
            fraction, exponent = match["fraction"] or "", match["exponent"] or 0
            readings[mark] = Decimal(f"{match['sign']}{whole}.{fraction}e{exponent}")
    return readings


def decimal_mark_of(cells: Iterator[str], separator: str) -> str | None:
    """The mark of all numbers that can be read in only one way. None if that settles nothing."""
    readings = (readings_of(cell) for cell in cells if not cell.isdigit())
    marks = {mark for each in readings if len(each) == 1 for mark in each}
    if not marks and separator == ",":
        return "."
    return marks.pop() if len(marks) == 1 else None
