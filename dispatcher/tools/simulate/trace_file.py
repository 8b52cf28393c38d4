"""Reads a trace: a CSV file with a row for each job. Its columns are a stable interface."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

from dispatcher.kube.quantity import to_milli
from dispatcher.settings.errors import nearest_word
from dispatcher.telemetry.text import printable
from dispatcher.tools.simulate.manifests import DEFAULT_QUEUE
from dispatcher.tools.simulate.replay import TraceJob
from dispatcher.tools.simulate.spreadsheet import Row, Sheet, decimal_mark_of, readings_of

T = TypeVar("T")

_LATEST_TIME = 10**10  # a Unix time in seconds is less, and one in milliseconds is more
_LONGEST_YEARS, _YEAR_SECONDS = 10, 365 * 24 * 3600
_MAX_QUANTITY = "8Pi"  # its thousandths fit in 64 bits
_LONGEST_NAME = 253

_REQUIRED = ("name", "submitSeconds", "runSeconds")
_COLUMNS = (*_REQUIRED, "namespace", "queue", "priority", "limitSeconds")
_TEXT_COLUMNS = ("name", "namespace", "queue")
_STANDARD_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_OTHER_RESOURCE = re.compile(r"hugepages-\w+|[\w-]+(\.[\w-]+)+/[\w.-]+", re.ASCII)
_ROUNDED = re.compile(r"\d[.,]\d{1,5}E\+(0[6-9]|[1-9]\d)")  # as a narrow column shows a long number
_TOTALS = ("total", "totals", "grand total", "sum")
_HEADER = f"a trace's header has {', '.join(_REQUIRED)}, and resources such as nvidia.com/gpu"


def read_trace(
    file: Path, namespace: str, resources: Collection[str], note: Callable[[str], None]
) -> list[TraceJob]:
    """In the file's order. `namespace` is for jobs that name none, and `resources` have quota."""
    return _TraceReader(file, namespace, resources, note).jobs()


class _TraceReader:
    def __init__(
        self, file: Path, namespace: str, resources: Collection[str], note: Callable[[str], None]
    ) -> None:
        self._namespace = namespace
        self._note = note
        self._names = {
            _folded(each): each for each in (*_STANDARD_RESOURCES, *resources, *_COLUMNS)
        }
        self._sheet = Sheet(file, lambda cell: _folded(cell) in self._names)
        self._check_header()
        self._sheet.check_widths()
        self._columns = self._read_header()
        """The position of each column that is used."""
        self._resources = [each for each in self._columns if each not in _COLUMNS]
        self._doubts: dict[str, str] = {}
        """For each way in which a number may be wrong, a note on the first such number."""

    def jobs(self) -> list[TraceJob]:
        sheet = self._sheet
        if not sheet.rows:
            raise sheet.error(sheet.header.line, "no job follows this header")
        last = sheet.rows[-1]
        if self._cell(last, "name", str.lower) in _TOTALS:
            raise sheet.error(last.line, "this seems to be a row of totals; remove or rename it")
        jobs = []
        lines: dict[tuple[str, str], int] = {}
        for row in sheet.rows:
            job = self._job(row)
            if (first := lines.setdefault((job.namespace, job.name), row.line)) != row.line:
                cause = f"{_quoted(job.name)} is on line {first} too, in the same namespace"
                raise sheet.error(row.line, cause, "name")
            jobs.append(job)
        self._check_span(jobs, lines)
        for doubt in self._doubts.values():
            self._note(f"{sheet.file}: {doubt}")
        return jobs

    def _check_span(self, jobs: Sequence[TraceJob], lines: Mapping[tuple[str, str], int]) -> None:
        first, last = (pick(jobs, key=attrgetter("submit_seconds")) for pick in (min, max))
        if last.submit_seconds - first.submit_seconds > _LONGEST_YEARS * _YEAR_SECONDS:
            line = lines[first.namespace, first.name]
            cause = f"must be within {_LONGEST_YEARS} years of that on line {line}"
            raise self._sheet.error(lines[last.namespace, last.name], cause, "submitSeconds")

    def _check_header(self) -> None:
        sheet = self._sheet
        if not any(_folded(cell) in self._names for cell in sheet.header.cells):
            raise sheet.error(sheet.header.line, f"none of these columns is known; {_HEADER}")
        for line, cells in sheet.above:
            if sum(map(bool, cells)) >= len(_REQUIRED) and any(map(readings_of, cells[1:])):
                cause = f"this row is above the header, which is on line {sheet.header.line}"
                raise sheet.error(line, f"{cause}; move or remove it")

    def _read_header(self) -> dict[str, int]:
        sheet, (line, titles) = self._sheet, self._sheet.header
        columns: dict[str, int] = {}
        unknown: dict[int, str] = {}
        for position, title in enumerate(titles):
            name = self._names.get(_folded(title))
            if not name and not _OTHER_RESOURCE.fullmatch(title):
                unknown[position] = title
            elif columns.setdefault(name or title, position) != position:
                raise sheet.error(line, "the header has it twice", name or title)
        absent = [each for each in self._names.values() if each not in columns]
        for title in filter(None, unknown.values()):
            if meant := _meant_by(title, absent):
                raise sheet.error(line, f"unknown column; did you mean {meant}?", _quoted(title))
        if missing := [each for each in _REQUIRED if each not in columns]:
            raise sheet.error(line, f"there is no column {missing[0]}; {_HEADER}")
        width = len(sheet.rows[0].cells) if sheet.rows else 0
        for position, title in unknown.items():
            if position < width:
                self._ignore_column(position, title)
        return columns

    def _ignore_column(self, position: int, title: str) -> None:
        """Numbers are refused, as they may be requests or limits under another name."""
        sheet = self._sheet
        cells = [cell for row in sheet.rows if (cell := row.cells[position])]
        if not cells:
            return
        column = _quoted(title) if title else str(position + 1)
        is_row_number = position == 0 and not title  # as pandas and R write
        if not is_row_number and sum(map(_is_amount, cells)) >= len(cells) / 2:
            cause = (
                f"unknown column; remove it, or name it as one of {', '.join(self._names.values())}"
            )
            raise sheet.error(sheet.header.line, cause, column)
        self._note(f"{sheet.file}: column {column} is not one of a trace's, and is ignored")

    def _job(self, row: Row) -> TraceJob:
        amounts = {each: self._cell(row, each, self._amount) for each in self._resources}
        return TraceJob(
            name=self._required(row, "name", _name),
            submit_seconds=self._required(row, "submitSeconds", self._time),
            run_seconds=self._required(row, "runSeconds", self._duration),
            namespace=self._cell(row, "namespace", _name) or self._namespace,
            queue=self._cell(row, "queue", _name) or DEFAULT_QUEUE,
            priority=self._cell(row, "priority", self._priority) or 0,
            limit_seconds=self._cell(row, "limitSeconds", self._limit),
            requests={resource: amount for resource, amount in amounts.items() if amount},
        )

    def _required(self, row: Row, column: str, parse: Callable[[str], T]) -> T:
        if (value := self._cell(row, column, parse)) is None:
            raise self._sheet.error(row.line, "must not be empty", column)
        return value

    def _cell(self, row: Row, column: str, parse: Callable[[str], T]) -> T | None:
        cell = row.cells[self._columns[column]] if column in self._columns else ""
        try:
            return parse(cell) if cell else None
        except ValueError as error:
            raise self._sheet.error(row.line, f"{_quoted(cell)} {error}", column) from None

    def _seconds(self, cell: str) -> float:
        seconds = self._number(cell)
        if seconds is None:
            raise ValueError("is not a number of seconds, such as 90 or 1.5")
        if seconds < 0:
            raise ValueError("must not be negative")
        return abs(float(seconds))

    def _time(self, cell: str) -> float:
        if (seconds := self._seconds(cell)) > _LATEST_TIME:
            raise ValueError(f"must be at most {_LATEST_TIME:,}; is it in seconds?")
        return seconds

    def _duration(self, cell: str) -> float:
        if (seconds := self._seconds(cell)) > _LONGEST_YEARS * _YEAR_SECONDS:
            raise ValueError(f"must be at most {_LONGEST_YEARS} years; is it in seconds?")
        return seconds

    def _limit(self, cell: str) -> float:
        if not (seconds := self._duration(cell)):
            raise ValueError("must be more than 0; for no limit, leave the cell empty")
        return seconds

    def _priority(self, cell: str) -> int:
        number = self._number(cell)
        if number is None or number != int(number) or not -(2**31) <= number < 2**31:
            raise ValueError(f"must be a whole number from {-(2**31)} to {2**31 - 1}")
        return int(number)

    def _amount(self, cell: str) -> int:
        number = self._number(cell)
        try:
            milli = to_milli(cell) if number is None else math.ceil(number * 1000)
        except ValueError:
            raise ValueError("is not a quantity such as 2, 500m or 4Gi") from None
        if cell.startswith("-") if number is None else number < 0:
            raise ValueError("must not be negative")
        if milli > to_milli(_MAX_QUANTITY):
            raise ValueError(f"must be at most {_MAX_QUANTITY}")
        return milli

    def _number(self, cell: str) -> Decimal | None:
        if not (readings := readings_of(cell)):
            return None
        number, *others = set(readings.values())
        if others:
            low, high = (f"{each.normalize():f}" for each in sorted(readings.values()))
            if not self._decimal_mark:
                raise ValueError(
                    f"may mean {high} or, with decimals, {low}; save the file without thousands "
                    "separators, and with other than three decimals"
                )
            number = readings[self._decimal_mark]
            if number == max(readings.values()):
                self._doubts.setdefault("thousands", f"numbers such as {cell} are read as {high}")
        if _ROUNDED.fullmatch(cell):
            doubt = f"a spreadsheet may have rounded numbers such as {cell}; show all their digits"
            self._doubts.setdefault("rounded", doubt)
        return number

    @cached_property
    def _decimal_mark(self) -> str | None:
        positions = [at for name, at in self._columns.items() if name not in _TEXT_COLUMNS]
        cells = (row.cells[position] for row in self._sheet.rows for position in positions)
        return decimal_mark_of(cells, self._sheet.separator)


def _name(cell: str) -> str:
    if len(cell.splitlines()) > 1:
        raise ValueError("must be one line; is a quote out of place?")
    if len(cell) > _LONGEST_NAME:
        raise ValueError(f"must have at most {_LONGEST_NAME} characters")
    return cell


def _folded(title: str) -> str:
    """`Submit seconds` and `submit_seconds` both stand for `submitSeconds`."""
    return re.sub(r"[\s_-]", "", title).casefold()


def _meant_by(title: str, names: Collection[str]) -> str | None:
    """Also finds `nvidia.com/gpu` from `gpus`, and `limitSeconds` from `limit`."""
    short = {each.rpartition("/")[2].removesuffix("Seconds"): each for each in names}
    words = short | {each: each for each in names}
    return words.get(nearest_word(title, words) or "")


def _is_amount(cell: str) -> bool:
    try:
        to_milli(cell)
    except ValueError:
        return bool(readings_of(cell))
    return True


def _quoted(cell: str) -> str:
    return f"'{printable(cell, 64)}'"
