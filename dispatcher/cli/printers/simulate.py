"""What `dispatcher simulate` prints for people."""

from collections import Counter
from collections.abc import Iterator, Sequence

import typer

from dispatcher.cli.output import table_lines, terminal_width, wrap
from dispatcher.kube.resources import ObjectKey
from dispatcher.placement import Room
from dispatcher.tools.simulate.results import (
    ClusterResult,
    JobResult,
    SimulatedOutcome,
    SimulatedPlacement,
)


def as_tables(results: Sequence[JobResult]) -> str:
    """For a pipe, `typer.echo` drops the styles."""
    lines = _comparison if results[0].compared else _report
    return "\n".join(lines(results, terminal_width()))


def _report(results: Sequence[JobResult], width: int) -> Iterator[str]:
    for result in results:
        yield from _heading(f"{_title(result)}: {_summary(result.placement)}", width)
        yield from _clusters(result.placement, width, indent="  ")
        yield ""
    yield from wrap(_totals([result.placement for result in results]), width)


def _comparison(results: Sequence[JobResult], width: int) -> Iterator[str]:
    rows = [("JOB", "--config", "--compare")]
    for result in results:
        assert result.compared
        second = _destination(result.compared) if result.differs else "the same"
        rows.append((_name(result), _destination(result.placement), second))
        if result.differs:
            yield from _heading(_title(result), width)
            for flag, placement in ("--config", result.placement), ("--compare", result.compared):
                yield from wrap(f"  {flag}: {_summary(placement)}", width)
                yield from _clusters(placement, width, indent="    ")
            yield ""
        elif result.placement.outcome is SimulatedOutcome.NOT_SIZED:
            yield from wrap(f"{_title(result)}: {_summary(result.placement)}", width)
            yield ""
    yield from table_lines(rows, width)
    yield ""
    yield f"Jobs that fare differently: {sum(each.differs for each in results)} of {len(results)}"


def _name(result: JobResult) -> str:
    return str(ObjectKey(result.job.namespace, result.job.name))


def _title(result: JobResult) -> str:
    facts = [f"{resource} {amount}" for resource, amount in result.requests.items()]
    if result.job.priority:
        facts.append(f"priority {result.job.priority}")
    return f"{_name(result)} ({', '.join(facts)})" if facts else _name(result)


def _summary(placement: SimulatedPlacement) -> str:
    cluster, rivals = placement.cluster, len(placement.nominated) > 1
    race = ", unless another nominee admits it first" if rivals else ""
    match placement.outcome:
        case SimulatedOutcome.PLACED:
            return f"placed on {cluster}{race}"
        case SimulatedOutcome.UNCONFIRMED:
            return f"tried on {cluster}, whose room is unknown{race}"
        case _:
            return f"{_words(placement.outcome)}: {placement.reason}"


def _destination(placement: SimulatedPlacement) -> str:
    cluster = placement.cluster
    if cluster and len(placement.nominated) > 1:
        return f"{cluster} (of {len(placement.nominated)} nominees)"
    if placement.outcome is SimulatedOutcome.UNCONFIRMED:
        return f"{cluster} (room unknown)"
    if placement.nominated and not cluster:
        return f"waiting on {', '.join(placement.nominated)}"
    return cluster or _words(placement.outcome)


def _words(outcome: SimulatedOutcome) -> str:
    return outcome.name.lower().replace("_", " ")


def _totals(placements: Sequence[SimulatedPlacement]) -> str:
    counts = Counter(each.cluster or "" for each in placements)
    counts.pop("", 0)
    parts = [f"{count} on {cluster}" for cluster, count in sorted(counts.items())]
    left = Counter(each.outcome for each in placements if not each.cluster)
    parts += (
        f"{left[outcome]} {_words(outcome)}" for outcome in SimulatedOutcome if outcome in left
    )
    return f"Total: {', '.join(parts)}"


def _clusters(placement: SimulatedPlacement, width: int, indent: str) -> Iterator[str]:
    rows = [
        (
            indent + each.name,
            placement.verdict_on(each).lower(),
            "-" if each.room is None else each.room.name.lower(),
            f"{'-' if each.score is None else each.score:>5}",
            _why(each),
        )
        for each in placement.clusters
    ]
    if rows:
        yield from table_lines(
            [(f"{indent}CLUSTER", "VERDICT", "ROOM", "SCORE", "WHY"), *rows], width
        )
    for plugin, cause in placement.ignored.items():
        yield from wrap(f"{indent}{plugin} failed and was ignored: {cause}", width)


def _why(cluster: ClusterResult) -> str:
    scores = ", ".join(f"{plugin}={score}" for plugin, score in cluster.scores.items())
    reason = cluster.reason if cluster.room in (None, Room.FULL) else ""
    return "; ".join(filter(None, (reason, scores)))


def _heading(text: str, width: int) -> Iterator[str]:
    return (typer.style(line, bold=True) for line in wrap(text, width))
