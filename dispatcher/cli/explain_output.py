"""What `dispatcher explain` prints."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from dispatcher.cli.output import Format, print_document, text
from dispatcher.cli.status_wording import STATE_STYLES, age, amount, name_of, print_all
from dispatcher.survey.account import Refusal, Score
from dispatcher.survey.history import Step
from dispatcher.survey.inquiry import Explanation
from dispatcher.survey.jobs import Details, JobView


def show(explanation: Explanation, format: Format) -> None:
    if format == "table":
        print_all(_report(explanation))
    else:
        jobs = [asdict(job) | asdict(details) for job, details in explanation.parts]
        print_document({"jobs": jobs, "hidden": explanation.hidden}, format)


def _report(explanation: Explanation) -> Iterator[RenderableType]:
    for number, (job, details) in enumerate(explanation.parts):
        if number:
            yield ""
        yield from _part(job, details)
    for note in explanation.hidden:
        yield ""
        yield text(note, "dim")


def _part(job: JobView, details: Details) -> Iterator[RenderableType]:
    title = text(f"{job.kind} {job.namespace}/{name_of(job)}: ", "bold")
    yield title.append(job.state, STATE_STYLES[job.state])
    yield text(job.message)
    if job.advice:
        yield text(job.advice)
    # Or it would puzzle that the highest score did not win.
    scores = "Scores (room comes first)" if any(s.note for s in details.scores) else "Scores"
    sections: dict[str, Sequence[Sequence[Text]]] = {
        "Offered to": [(text(name), text(says)) for name, says in details.answers.items()],
        scores: [_score(each) for each in details.scores],
        "Ruled out": [_refusal(each) for each in details.refusals],
        "Plugins passed over": [(text(details.ignored),)] if details.ignored else [],
        "History": [_step(each) for each in details.history],
        "Workload": _facts(job, details) if job.workload else [],
    }
    for heading, rows in sections.items():
        if rows:
            yield ""
            yield Text(heading, "bold")
            yield _indented(rows)


def _score(score: Score) -> Sequence[Text]:
    parts = ", ".join(f"{plugin} {points}" for plugin, points in score.plugins.items())
    note = f"; {score.note}" if score.note else ""
    return text(score.worker), Text(str(score.total), justify="right"), text(parts + note)


def _refusal(refusal: Refusal) -> Sequence[Text]:
    rest = refusal.count - len(refusal.workers)
    workers = [*refusal.workers, *([f"{rest} more"] if rest else [])]
    return text(", ".join(workers)), text(refusal.reason)


def _step(step: Step) -> Sequence[Text]:
    repeats = f" ({step.count} times)" if step.count > 1 else ""
    return (
        Text(f"{age(step.time)} ago", "dim", justify="right"),
        text(step.reason, "yellow" if step.warning else ""),
        text(step.message + repeats),
    )


def _facts(job: JobView, details: Details) -> list[Sequence[Text]]:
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
