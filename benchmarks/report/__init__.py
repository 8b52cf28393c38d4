"""What a part of the benchmark reports, and how that is printed and drawn."""

from benchmarks.report.results import Plot, Report, Row, Table, Target, at_least, at_most, under

__all__ = ["Plot", "Report", "Row", "Table", "Target", "at_least", "at_most", "under"]
