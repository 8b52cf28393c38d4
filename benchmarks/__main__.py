"""Measures the dispatcher against its targets. docs/performance.md describes the method.

Each part is a package with `add_arguments(parser)`, `measure(options, journal)`, which keeps JSON
in the journal, and `report(that JSON or None)`. The table shows the latest results of every part,
whenever it ran.
"""

import argparse
import sys
from importlib import import_module
from pathlib import Path

import orjson

from benchmarks.report import plots, tables
from benchmarks.report.journal import Journal, exit_if_any_failed
from dispatcher.sandbox.host import SandboxError

ROOT = Path(__file__).parents[1]
PARTS = {"end_to_end": "real servers", "scale": "API stub", "quality": "simulation"}
"""With what each measures against."""


def parse_arguments(parts):
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; or all")
    parser.add_argument("--redraw", action="store_true", help="only report the stored results")
    folder = {"type": Path, "metavar": "DIR"}
    parser.add_argument(
        "--results", default=ROOT / "benchmarks/results", help="where results are stored", **folder
    )
    parser.add_argument("--plots", default=ROOT / "docs", help="where plots are drawn", **folder)
    for name, part in parts.items():
        part.add_arguments(parser.add_argument_group(name))
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in parts]:
        parser.error(f"there is no part {unknown[0]}, only {', '.join(parts)}")
    return options


def main():
    parts = {name: import_module(f"benchmarks.{name}") for name in PARTS}
    options = parse_arguments(parts)
    for folder in (options.results, options.plots):
        folder.mkdir(parents=True, exist_ok=True)
    reports, journals = [], []
    for name, part in parts.items():
        stored = options.results / f"{name}.json"
        journals.append(journal := Journal(stored))
        is_chosen = name in (options.parts or parts)
        if is_chosen and not options.redraw:
            part.measure(options, journal)
        report = part.report(orjson.loads(stored.read_bytes()) if stored.exists() else None)
        if is_chosen and report.plots:
            picture = options.plots / f"performance-{name.replace('_', '-')}.png"
            with journal.step(f"drawing {picture.name}"):
                plots.draw(report.plots, PARTS[name], picture)
        reports.append((PARTS[name], report))
    print(tables.render(reports))
    exit_if_any_failed(*journals)


if __name__ == "__main__":
    try:
        main()
    except SandboxError as error:
        sys.exit(f"error: {error}")
