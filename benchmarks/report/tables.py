"""Reports as Markdown, which reads well in a terminal and can be pasted into the docs."""

from collections.abc import Sequence

from benchmarks.report.results import Report, Row, Table


def render(reports: Sequence[tuple[str, Report]]) -> str:
    """Each report comes with what it was measured against. The targets come last."""
    details = [_markdown(t, f" ({basis})") for basis, report in reports for t in report.tables]
    lines = [_line(row, basis) for basis, report in reports for row in report.rows]
    targets = Table("Targets", ["Measure", "Against", "Figure", "Target", "Verdict"], lines)
    return "\n\n".join([*details, _markdown(targets)])


def rounded(value: str | float | None) -> str:
    """Three significant digits, or all that are before the point."""
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _line(row: Row, basis: str) -> list[str]:
    def with_unit(number: str) -> str:
        return f"{number}{'' if row.unit in ('', '%') else ' '}{row.unit}"

    target = row.target.wording.format(with_unit(rounded(row.target.limit)))
    if row.figure is None:
        verdict = f"{row.verdict}: {row.lacking}" if row.lacking else row.verdict
        return [row.measure, basis, "-", target, verdict]
    figure = rounded(row.figure)
    if figure == rounded(row.target.limit):  # rounding must not hide which side it is on
        figure = f"{row.figure:,.6g}"
    return [row.measure, basis, with_unit(figure), target, row.verdict]


def _markdown(table: Table, remark: str = "") -> str:
    cells = [table.header, *([*map(rounded, line)] for line in table.lines)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = (f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)
    return "\n".join([table.title + remark, "", *lines])
