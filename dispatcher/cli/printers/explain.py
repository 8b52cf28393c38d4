"""What `dispatcher explain` prints."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from dispatcher.cli.output import Format, print_document, text
from dispatcher.cli.printers.status import STATE_STYLES, age, amount, name_of, print_all
from dispatcher.tools.status.explain import Explanation
from dispatcher.tools.status.history import HistoryEntry
from dispatcher.tools.status.jobs import JobDetails, JobView, RefusalView, ScoreView


def print_explanation(explanation: Explanation, format: Format) -> None:
    if format == "table":
        print_all(_explanation(explanation))
    else:
        jobs = [asdict(job) | asdict(details) for job, details in explanation.parts]
        print_document({"jobs": jobs, "hidden": explanation.hidden}, format)


def _explanation(explanation: Explanation) -> Iterator[RenderableType]:
    for number, (job, details) in enumerate(explanation.parts):
        if number:
            yield ""
        yield from _job_details(job, details)
    for note in explanation.hidden:
        yield ""
        yield text(note, "dim")


def _job_details(job: JobView, details: JobDetails) -> Iterator[RenderableType]:
    title = text(f"{job.kind} {job.namespace}/{name_of(job)}: ", "bold")
    yield title.append(job.state, STATE_STYLES[job.state])
    yield text(job.message)
    if job.advice:
        yield text(job.advice)
    # The heading explains why the highest score may not have won.
    scores = "Scores (room comes first)" if any(s.note for s in details.scores) else "Scores"
    sections: dict[str, Sequence[Sequence[Text]]] = {
        "Offered to": [(text(name), text(says)) for name, says in details.answers.items()],
        scores: [_score(each) for each in details.scores],
        "Ruled out": [_refusal(each) for each in details.refusals],
        "Plugins passed over": [(text(details.ignored),)] if details.ignored else [],
        "History": [_history_row(each) for each in details.history],
        "Workload": _facts(job, details) if job.workload else [],
    }
    for heading, rows in sections.items():
        if rows:
            yield ""
            yield Text(heading, "bold")
            yield _indented(rows)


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
