import pytest

from benchmarks.report import Plot, Report, Row, Table, at_least, at_most, plots, tables, under


@pytest.mark.parametrize(
    ("figure", "target", "cells"),
    [
        (4, at_least(4), ["4", "4 or more", "met"]),
        (3.9999, at_least(4), ["3.9999", "4 or more", "missed"]),
        (0, at_most(0), ["0", "0 or less", "met"]),
        (12345.6, at_most(150), ["12,346", "150 or less", "missed"]),
        (5, under(5), ["5", "under 5", "missed"]),
        (None, under(5), ["-", "under 5", "not measured: needs more"]),
    ],
)
def test_the_verdict_follows_from_the_figure(figure, target, cells):
    report = Report([Row("Speed", figure, target, lacking="needs more")])

    last_line = tables.render([("API stub", report)]).splitlines()[-1]

    assert [cell.strip() for cell in last_line.split("|")[1:-1]] == ["Speed", "API stub", *cells]


def test_details_say_what_they_were_measured_against():
    report = Report([], [Table("Cost", ["Workers", "CPU"], [[10, 1.23456], [100, None]])])

    assert tables.render([("API stub", report)]).splitlines()[:6] == [
        "Cost (API stub)",
        "",
        "| Workers | CPU  |",
        "| ------- | ---- |",
        "| 10      | 1.23 |",
        "| 100     | -    |",
    ]


def test_a_plot_is_drawn_though_some_of_its_bars_are_missing(tmp_path):
    plot = Plot("Speed", {"ours": {"small": [1, 2], "large": [3]}, "theirs": {"large": []}})

    plots.draw([plot], "API stub", tmp_path / "plot.png")

    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
