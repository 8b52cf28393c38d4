"""What `dispatcher adapters check` prints for people."""

from dispatcher.cli.output import console, table_lines, text
from dispatcher.cli.printers.doctor import print_findings
from dispatcher.kube.quantity import readable
from dispatcher.tools.adapters.check import AdapterReport, ChargedPodSet


def print_report(report: AdapterReport) -> None:
    out = console()
    out.print(text(f"Adapter: {report.adapter}"), end="\n\n")
    if report.charges:
        rows = [["JOB", "POD SET", "PODS", "CHARGED"], *map(_row, report.charges)]
        for line in table_lines(rows, out.width):
            out.print(text(line), soft_wrap=True)
        out.print()
    print_findings(out, report.findings, by_cluster=False)


def _row(charged: ChargedPodSet) -> list[str]:
    total = ", ".join(
        f"{name}={readable(amount)}" for name, amount in sorted(charged.total.items())
    )
    return [charged.job, charged.name, str(charged.count), total or "nothing"]
