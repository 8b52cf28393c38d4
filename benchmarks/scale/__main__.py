"""Measures the dispatcher alone, against the API stub."""

import argparse
from dataclasses import replace
from pathlib import Path

from benchmarks.report.journal import Journal, exit_if_any_failed
from benchmarks.report.tables import render
from benchmarks.scale import add_arguments, measure, report
from benchmarks.scale.scenarios import SCENARIOS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    known = ", ".join(SCENARIOS)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"{known} (default: all)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every figure there")
    add_arguments(parser, prefix="")
    options = parser.parse_args()
    if unknown := [name for name in options.scenarios if name not in SCENARIOS]:
        parser.error(f"there is no scenario {unknown[0]}, only {known}")
    journal = Journal(options.json)
    whole = report(measure(options, journal, options.scenarios or SCENARIOS))
    measured = replace(whole, rows=[row for row in whole.rows if row.figure is not None])
    print(render([("API stub", measured)]))
    exit_if_any_failed(journal)


if __name__ == "__main__":
    main()
