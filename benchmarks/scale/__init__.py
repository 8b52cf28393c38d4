"""The dispatcher alone, as a real process, against the API stub."""

from benchmarks.scale.command import add_arguments, measure
from benchmarks.scale.figures import report

__all__ = ["add_arguments", "measure", "report"]
