"""What `dispatcher doctor` prints for people. `adapters check` shares its table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import Console
from rich.text import Text

from dispatcher.cli.output import console, text, wrap
from dispatcher.telemetry.findings import Finding, FindingStatus
from dispatcher.tools.doctor.findings import DoctorReport

_LOOKS = {  # in the order of a cluster's rows
    FindingStatus.FAULT: ("FAULT", "bold red"),
    FindingStatus.WARNING: ("warning", "yellow"),
    FindingStatus.NOT_CHECKED: ("not checked", "cyan"),
    FindingStatus.OK: ("ok", "green"),
}
_NARROWEST_DETAIL = 36


def print_report(report: DoctorReport) -> None:
    out = console()
    out.print(text(f"Settings: {report.settings}"), end="\n\n")
    print_findings(out, report.findings, by_cluster=True)


def print_findings(out: Console, findings: Sequence[Finding], *, by_cluster: bool) -> None:
    for line in _table(findings, out.width, by_cluster=by_cluster):
        out.print(line, soft_wrap=True)
    out.print(f"\n{_totals(findings)}")


def _table(findings: Sequence[Finding], width: int, *, by_cluster: bool) -> Iterator[Text]:
    rows = [(text("CLUSTER"), text("STATUS"), ["CHECKS"]), *_rows(findings)]
    first = max(len(row[0]) for row in rows) + 2 if by_cluster else 0
    second = max(len(row[1]) for row in rows) + 2
    room = max(width - first - second, _NARROWEST_DETAIL)
    for cluster, status, paragraphs in rows:
        lead = Text.assemble(cluster, " " * (first - len(cluster))) if by_cluster else Text()
        lead += Text.assemble(status, " " * (second - len(status)))
        for paragraph in paragraphs:
            for line in wrap(paragraph, room, hanging="  "):
                yield lead + line
                lead = Text(" " * (first + second))


def _rows(findings: Sequence[Finding]) -> Iterator[tuple[Text, Text, list[str]]]:
    """A cluster's checks share a row if their findings are the same."""
    for cluster, of_cluster in groupby(findings, key=lambda each: each.cluster):
        checks: dict[tuple[FindingStatus, str, str], list[str]] = {}
        for each in sorted(of_cluster, key=lambda each: list(_LOOKS).index(each.status)):
            checks.setdefault((each.status, each.message, each.remedy), []).append(each.check)
        for (status, message, remedy), names in checks.items():
            paragraphs = [": ".join(filter(None, (", ".join(names), message)))]
            paragraphs += [f"Remedy: {remedy}"] if remedy else []
            yield text(cluster or "(manager)"), text(*_LOOKS[status]), paragraphs


def _totals(findings: Sequence[Finding]) -> str:
    counts = Counter(each.status for each in findings)
    faults, warnings = counts[FindingStatus.FAULT], counts[FindingStatus.WARNING]
    return (
        f"{faults} fault{'s' * (faults != 1)}, {warnings} warning{'s' * (warnings != 1)}, "
        f"{counts[FindingStatus.NOT_CHECKED]} not checked, {counts[FindingStatus.OK]} ok"
    )
