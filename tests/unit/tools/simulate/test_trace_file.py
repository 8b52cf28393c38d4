"""Reading traces, as people and spreadsheets save them."""

import csv
import io

import pytest

from dispatcher import ConfigurationError
from dispatcher.tools.simulate import spreadsheet
from dispatcher.tools.simulate.replay import TraceJob
from dispatcher.tools.simulate.trace_file import read_trace

GPU = "nvidia.com/gpu"
HEADER = f"name,submitSeconds,runSeconds,{GPU}"
TRACE = f"""\
name,namespace,submitSeconds,runSeconds,limitSeconds,priority,{GPU},memory
a,vision,0.5,1000,7200,-5,8,4Gi
b,,12345,60,,,,500M
"""
JOBS = [
    TraceJob(
        name="a",
        namespace="vision",
        submit_seconds=0.5,
        run_seconds=1000,
        limit_seconds=7200,
        priority=-5,
        requests={GPU: 8000, "memory": 4000 << 30},
    ),
    TraceJob(
        name="b",
        namespace="team",
        submit_seconds=12345,
        run_seconds=60,
        requests={"memory": 500 * 10**9},
    ),
]


@pytest.fixture
def read(tmp_path, notes, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, resources=(GPU,)):
        file = tmp_path / "t.csv"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(file.relative_to(tmp_path), "team", resources, notes.append)

    return read


def saved(*replacements, **dialect):
    rows = csv.reader(io.StringIO(TRACE))
    text, respelled = io.StringIO(), dict(replacements)
    csv.writer(text, **dialect).writerows([respelled.get(c, c) for c in row] for row in rows)
    return text.getvalue()


WAYS = {
    "plain": TRACE,
    "mark and crlf": "\ufeff" + saved(),
    "cr": saved(lineterminator="\r"),
    "tabs": saved(delimiter="\t"),
    "semicolons": saved(("0.5", "0,5"), delimiter=";"),
    "decimal commas in quotes": saved(("0.5", "0,5")),
    "sep line": "sep=:\r\n" + saved(delimiter=":"),
    "quotes": saved(quoting=csv.QUOTE_ALL),
    "padding": TRACE.replace(",", " , "),
    "other case": saved(("submitSeconds", "Submit seconds"), (GPU, GPU.upper()), ("name", "NAME")),
    "empty rows": "\n,,,\n" + TRACE.replace("\n", "\n\n, ,,,,,,\n"),
    "empty columns": TRACE.replace("\n", ",,\n"),
    "rows that end in a separator": TRACE.replace("Gi\n", "Gi,\n").replace("M\n", "M,\n"),
    "a header that ends in separators": TRACE.replace("\n", ",,\n", 1),
    "title": "Jobs by name, March\n\n" + TRACE,
    "needless decimals": saved(("8", "8.0"), ("-5", "-5.00")),
    "minus sign": saved(("-5", "\N{MINUS SIGN}5")),
    "exponents": saved(("1000", "1E+3"), ("7200", "7.20E+03")),
    "spaces for thousands": saved(("12345", "12\N{NARROW NO-BREAK SPACE}345"), ("1000", "1'000.0")),
}


@pytest.mark.parametrize("text", WAYS.values(), ids=WAYS)
def test_they_read_alike(read, notes, text):
    assert read(text) == JOBS
    assert notes == []


@pytest.mark.parametrize(
    ("separator", "cell", "neighbour", "seconds"),
    [
        (",", "1.234", "1", 1.234),
        (",", '"1,234"', "1", 1234),
        (",", '"1,234"', '"0,5"', 1.234),
        (";", "1.234", "0,5", 1234),
        (";", "1,234", "0,5", 1.234),
        (";", "1.234", "0.5", 1.234),
        (";", "1.234", "1.234.567", 1234),
        (";", "0,234", "1", 0.234),
        ("\t", "1,234", "1,234.5", 1234),
    ],
)
def test_a_number_is_read_as_the_files_others_are_written(
    read, notes, separator, cell, neighbour, seconds
):
    rows = [HEADER.split(","), ["a", cell, neighbour, "1"]]

    [job] = read("\n".join(map(separator.join, rows)))

    assert job.submit_seconds == seconds
    assert len(notes) == (seconds == 1234)


@pytest.mark.parametrize("row", ["a;1.234;1;1", "a;1,234;1;1", "a;1.234;0,5;0.5"])
def test_a_number_that_may_mean_two_things_is_refused(read, row):
    with pytest.raises(ConfigurationError, match=r":2: column submitSeconds: .* may mean 1234 or"):
        read(f"{HEADER.replace(',', ';')}\n{row}")


def test_numbers_that_a_spreadsheet_has_rounded_get_one_note(read, notes):
    read(f"{HEADER}\na,1.70001E+09,1,1\nb,1.70002E+09,1,1")

    [note] = notes
    assert "may have rounded numbers such as 1.70001E+09" in note


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("name", "", "must not be empty"),
        ("name", "a" * 254, "at most 253"),
        ("name", "a\nb", "must be one line"),
        ("runSeconds", "", "must not be empty"),
        *(
            ("runSeconds", cell, "is not a number of seconds")
            for cell in ("NaN", "inf", "10m", "1:30:00", "1_0", "#N/A", ".", "1,23,4", "\u0663")
        ),
        ("runSeconds", "-1", "must not be negative"),
        ("submitSeconds", "1700000000000", "is it in seconds"),
        ("submitSeconds", "1e999", "at most 10,000,000,000"),
        ("runSeconds", "4e8", "at most 10 years"),
        ("limitSeconds", "4e8", "at most 10 years"),
        ("limitSeconds", "0", "leave the cell empty"),
        *(("priority", cell, "whole number") for cell in ("1.5", "high", "2147483648", "1e999")),
        *((GPU, cell, "is not a quantity") for cell in ("4GB", "nan", "Infinity", "50%")),
        *((GPU, cell, "must not be negative") for cell in ("-1", "-1n", "-0.00001")),
        *((GPU, cell, "at most 8Pi") for cell in ("1E", "1e999", "9" * 30)),
    ],
)
def test_a_bad_cell_is_named_with_its_line_and_column(read, column, cell, cause):
    cells = {"name": "a", "submitSeconds": "0", "runSeconds": "1", column: cell}
    text = ",".join(cells) + "\n\n" + ",".join(f'"{each}"' for each in cells.values())

    with pytest.raises(ConfigurationError, match=f"^t.csv:3: column {column}: .*{cause}"):
        read(text)


BAD_FILES = {
    "empty": ("\n", "t.csv is empty"),
    "no job": (HEADER, ":1: no job follows"),
    "no header": ("a,0,1,1", ":1: none of these columns is known"),
    "missing column": ("name,runSeconds\na,1", ":1: there is no column submitSeconds"),
    "column twice": (f"{HEADER},Name\na,0,1,1,b", ":1: column name: the header has it twice"),
    "numbers of unknown meaning": (f"{HEADER},deadline\na,0,1,1,9", "'deadline': unknown column"),
    "numbers without a title": (f"{HEADER},\na,0,1,1,9", ":1: column 5: unknown column"),
    "name twice": (f"{HEADER}\na,0,1,1\na,5,1,1", ":3: column name: 'a' is on line 2 too"),
    "two clocks": (f"{HEADER}\na,1700000000,1,1\nb,0,1,1", ":2: .* 10 years of that on line 3"),
    "cell too few": (f"{HEADER}\na,0,1,1\nb,0,1", ":3: the header has 4 cells, and this row has 3"),
    "bare decimal comma": (f"{HEADER}\na,0,1,1\nb,0,1,5,", ":3: .* put quotes around"),
    "bare decimal commas": (f"{HEADER}\na,0,1,5,1", ":2: .* put quotes around"),
    "open quote": (f'sep=,\n{HEADER}\n"a,0,1,1\nb,0,1,1', ":3: a quote is not closed"),
    "sorted header": (f"a,0,1,1\n{HEADER}\nz,0,1,1", ":1: this row is above the header"),
    "totals": (f"{HEADER}\na,0,1,1\nTotal,0,1,1", ":3: this seems to be a row of totals"),
    "latin-1": (f"{HEADER}\né,0,1,1".encode("latin-1"), ':2: this is not UTF-8 .* "CSV UTF-8"'),
    "utf-16": (TRACE.encode("utf-16"), ':1: this is not UTF-8 .* "CSV UTF-8"'),
    "utf-16 without a mark": (TRACE.encode("utf-16-le"), 'not UTF-8 .* "CSV UTF-8"'),
    "workbook": (b"PK\x03\x04\x14\x00", 'is a workbook .* "CSV UTF-8"'),
    "columns": (HEADER + ",x" * 100, ":1: there may be at most 100 columns"),
}


@pytest.mark.parametrize(("content", "message"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_gets_its_cause(read, content, message):
    with pytest.raises(ConfigurationError, match=message):
        read(content)


def test_the_limits_come_before_any_cell_is_read(read, monkeypatch):
    with pytest.raises(ConfigurationError, match="at most 32 MiB"):
        read(b"a" * (spreadsheet.MAX_BYTES + 1))
    monkeypatch.setattr(spreadsheet, "MAX_ROWS", 2)
    assert len(read(TRACE)) == 2
    with pytest.raises(ConfigurationError, match=":4: there may be at most 2 rows"):
        read(f"{HEADER}\n" + "a,x,x,x\n" * 3)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("priorty", "priority"),
        ("limit", "limitSeconds"),
        ("timeLimit", "limitSeconds"),
        ("namespce", "namespace"),
        ("gpus", GPU),
        ("mem", "memory"),
    ],
)
def test_a_misspelt_column_is_no_resource(read, typed, meant):
    with pytest.raises(ConfigurationError, match=f":1: column '{typed}': .* did you mean {meant}"):
        read(f"name,submitSeconds,runSeconds,{typed}\na,0,1,1")


def test_a_resource_has_a_domain_or_is_standard_or_has_quota(read):
    [job] = read("name,submitSeconds,runSeconds,CPU,acme.io/fpga,Seats\na,0,1,500m,2,3", ["seats"])

    assert job.requests == {"cpu": 500, "acme.io/fpga": 2000, "seats": 3000}


def test_row_numbers_and_columns_of_text_are_ignored_with_a_note(read, notes):
    [job] = read(f",{HEADER},comment\n0,a,0,1,1,rerun")

    assert (job.name, job.requests) == ("a", {GPU: 1000})
    assert [note.split()[2] for note in notes] == ["1", "'comment'"]


def test_a_name_may_recur_in_another_namespace(read):
    jobs = read(f"{HEADER},namespace,queue\na,0,1,1,x,q\na,0,1,1,y,")

    assert [(job.namespace, job.queue) for job in jobs] == [("x", "q"), ("y", "default")]
