"""The flags that size the scenarios, and running those that are asked for."""

import argparse
import sys
import time
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path

import anyio

from benchmarks.report.flags import count
from benchmarks.report.journal import Journal
from benchmarks.scale.program import Failure, find_profiler
from benchmarks.scale.scenarios import SCENARIOS, Sizes
from dispatcher.kube.resources import Json

_COUNTS = {
    "fleets": "the numbers of workers in `fleet`",
    "held": "the numbers of Workloads in `held`",
    "workers": "how many workers the other scenarios have",
    "jobs": "how many jobs each measurement starts",
    "running": "how many jobs run in `restart`",
    "waiting": "how many jobs wait in `waiting`",
    "quiet_seconds": "for how long `restart` and `waiting` watch a dispatcher at rest",
}


def add_arguments(parser: argparse.ArgumentParser, prefix: str = "scale-") -> None:
    for name, meaning in _COUNTS.items():
        default = getattr(Sizes, name)
        is_list = isinstance(default, tuple)
        parser.add_argument(
            f"--{prefix}{name.replace('_', '-')}",
            dest=f"scale_{name}",
            type=_counts if is_list else count,
            metavar="N,..." if is_list else "N",
            help=f"{meaning} (default: {','.join(map(str, default)) if is_list else default})",
        )
    parser.add_argument(
        f"--{prefix}profile",
        dest="scale_profile",
        type=Path,
        metavar="FILE",
        help="write py-spy's collapsed stacks of the measured windows there",
    )


def measure(
    options: argparse.Namespace, journal: Journal, scenarios: Iterable[str] = SCENARIOS
) -> Json:
    """The results by scenario. One that fails keeps those that it had by then."""
    given = {each.name: getattr(options, f"scale_{each.name}", None) for each in fields(Sizes)}
    sizes = Sizes(**{name: value for name, value in given.items() if value is not None})
    try:
        if sizes.profile:
            find_profiler()
            sizes.profile.write_text("")
    except (Failure, OSError) as error:
        sys.exit(f"error: {error}")
    results: Json = {}
    for name in scenarios:
        began = time.monotonic()
        with journal.step(f"scenario {name}"):
            anyio.run(SCENARIOS[name], sizes, results.setdefault(name, {}))
        journal.keep(results)
        print(f"Scenario {name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return results


def _counts(text: str) -> list[int]:
    return [count(each) for each in text.split(",")]
