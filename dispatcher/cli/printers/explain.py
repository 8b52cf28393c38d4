"""What `dispatcher explain` prints."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import datetime
from itertools import groupby

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from dispatcher.cli.output import Format, print_document, say, text
from dispatcher.cli.printers.status import STATE_STYLES, age, amount, name_of, print_all
from dispatcher.tools.status.explain import Explanation
from dispatcher.tools.status.heartbeats import DispatcherState
from dispatcher.tools.status.history import HistoryEntry
from dispatcher.tools.status.jobs import (
    JobDetails,
    JobView,
    QueuedView,
    RefusalView,
    ReservationView,
    ScoreView,
)
from dispatcher.tools.status.pods import PodProblemView


class _Command(str):
    """It is never wrapped, so that it can be copied."""

    __slots__ = ()


def print_explanation(explanation: Explanation, format: Format) -> None:
    if format == "table":
        for is_command, parts in groupby(_explanation(explanation), _is_command):
            if is_command:
                say(f"  {next(parts)}")
            else:
                print_all(parts)
        return
    dispatcher = explanation.dispatcher
    document = {
        "jobs": [asdict(job) | asdict(details) for job, details in explanation.parts],
        "hidden": explanation.hidden,
        "dispatcher": asdict(dispatcher) if dispatcher else None,
    }
    print_document(document, format)


def _explanation(explanation: Explanation) -> Iterator[RenderableType]:
    dispatcher, notes = explanation.dispatcher, list(explanation.hidden)
    if dispatcher and dispatcher.state is DispatcherState.DOWN:
        yield from (text(dispatcher.message, "bold red"), "")
    elif dispatcher and dispatcher.state is DispatcherState.UNKNOWN:
        notes.append(dispatcher.message)
    for number, (job, details) in enumerate(explanation.parts):
        if number:
            yield ""
        yield from _job_details(job, details)
    if notes:
        yield ""
        yield from (text(note, "dim") for note in notes)


def _job_details(job: JobView, details: JobDetails) -> Iterator[RenderableType]:
    title = text(f"{job.display_kind} {job.namespace}/{name_of(job)}: ", "bold")
    yield title.append(job.state, STATE_STYLES[job.state])
    yield text(job.message, "yellow" if job.warning else "")
    if details.drain:
        yield from ("", text(details.drain, "yellow"))
    if job.pods:
        yield from ("", Text.assemble(("Pods: ", "bold"), text(job.pods)))
    if details.problems:
        yield _indented([_problem(each, job) for each in details.problems])
    if job.advice or details.logs:
        yield ""
    if job.advice:
        yield text(job.advice)
    if job.command:
        yield _Command(job.command)
    if details.logs:
        yield from ("To read its logs:", _Command(details.logs))
    # The heading explains why the highest score may not have won.
    scores = "Scores (room comes first)" if any(s.note for s in details.scores) else "Scores"
    ruled_out = {"Ruled out": [_refusal(each) for each in details.refusals]}
    sections: dict[str, Sequence[Sequence[Text]]] = {
        "In the queue": list(_queued(details.queued)) if details.queued else [],
        "Offered to": [(text(name), text(says)) for name, says in details.answers.items()],
        **({} if job.worker else ruled_out),
        "History": [_history_row(each) for each in details.history],
        scores: [_score(each) for each in details.scores],
        **(ruled_out if job.worker else {}),
        "Plugins passed over": [(text(details.ignored),)] if details.ignored else [],
        "Workload": _facts(job, details) if job.workload else [],
    }
    for heading, rows in sections.items():
        if rows:
            yield from ("", Text(heading, "bold"), _indented(rows))


def _is_command(part: RenderableType) -> bool:
    return isinstance(part, _Command)


def _queued(queued: QueuedView) -> Iterator[Sequence[Text]]:
    yield Text("Place"), text(queued.place_note)
    if own := queued.reservation:
        yield Text("Reserved"), text(_reservation(own))
    by = datetime.fromisoformat(queued.start_by) if queued.start_by else None
    when = f"By {by:%Y-%m-%d %H:%M:%S} UTC. " if by else ""
    yield Text("Start"), text(when + queued.start_note)
    others = list(map(_reservation, queued.reserved_for_others))
    for number, line in enumerate(filter(None, [*others, queued.others_note])):
        yield Text("" if number else "For others"), text(line)


def _reservation(reservation: ReservationView) -> str:
    return f"{reservation.worker} reserves {reservation.message}."


def _problem(problem: PodProblemView, job: JobView) -> Sequence[Text]:
    several = f"{problem.count} Pods" + (f", such as {problem.pod}" if problem.pod else "")
    facts = (
        several if problem.count > 1 else problem.pod or "1 Pod",
        problem.container and f"container {problem.container}",
        "" if problem.exit_code is None else f"exit code {problem.exit_code}",
    )
    is_new = problem.message.rstrip(". ") not in job.message
    words = f": {problem.message}" if is_new else ""
    return text(problem.reason, "yellow"), text(", ".join(filter(None, facts)) + words)


def _score(score: ScoreView) -> Sequence[Text]:
    parts = ", ".join(f"{plugin} {points}" for plugin, points in score.plugins.items())
    note = f"; {score.note}" if score.note else ""
    return text(score.worker), Text(str(score.total), justify="right"), text(parts + note)


def _refusal(refusal: RefusalView) -> Sequence[Text]:
    rest = refusal.count - len(refusal.workers)
    workers = [*refusal.workers, *([f"{rest} more"] if rest else [])]
    return text(", ".join(workers)), text(refusal.reason)


def _history_row(entry: HistoryEntry) -> Sequence[Text]:
    repeats = f" ({entry.count} times)" if entry.count > 1 else ""
    return (
        Text(f"{age(entry.time)} ago", "dim", justify="right"),
        text(entry.reason, "yellow" if entry.warning else ""),
        text(entry.message + repeats),
    )


def _facts(job: JobView, details: JobDetails) -> list[Sequence[Text]]:
    facts = {
        "Name": job.workload,
        "Queue": f"{job.queue}, at priority {job.priority}",
        "Fence": details.fence.message if details.fence else "",
        "Requests": ", ".join(f"{name} {amount(name, n)}" for name, n in job.requests.items()),
        "Evictions": ", ".join(f"{count} ({why})" for why, count in details.evictions.items()),
    }
    return [(Text(name), text(value)) for name, value in facts.items() if value]


def _indented(rows: Sequence[Sequence[Text]]) -> Padding:
    table = Table.grid(padding=(0, 2))
    for _ in rows[0][1:]:
        table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*row)
    return Padding(table, (0, 0, 0, 2), expand=False)
