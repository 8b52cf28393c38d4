"""`dispatcher plugin`"""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dispatcher.cli.output import table_lines
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.values import format_duration, parse_duration
from dispatcher.telemetry.logs import configure_logging

if TYPE_CHECKING:
    from dispatcher.placement import Ranking
    from dispatcher.tools.plugin import SampleJob
    from dispatcher.wasm.plugin import WasmPlugin

app = typer.Typer(help="Write and try WebAssembly placement plugins.", no_args_is_help=True)

_SAMPLE_FLEET = (
    "oslo:region=eu,price=3,renewable=98",
    "dublin:region=eu,price=2,renewable=40",
    "ohio:region=us,price=1,renewable=5",
)
_SAMPLE_JOBS = (
    "sample",
    "train:timeLimit=8h,waited=1h",
    "build:namespace=ci,timeLimit=10m,waited=1m",
)

Module = Annotated[
    str,
    typer.Argument(help="A .wasm file, a guestURL, or a plugin's folder, which is built first."),
]
GuestConfig = Annotated[str, typer.Option(metavar="TEXT", help="The plugin's guestConfig.")]


@app.command()
def new(
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    language: Annotated[Literal["rust", "go"], typer.Option(help="The language to write it in.")],
) -> None:
    """Create a plugin's project. It has source, a test, the SDK and a configuration file."""
    from dispatcher.wasm import projects

    projects.create(folder, language)
    typer.echo(f"Created {folder}. To build and try it:")
    typer.echo(f"  dispatcher plugin test {quote(str(folder))}")


@app.command()
def inspect(module: Module, guest_config: GuestConfig = "") -> None:
    """Show a plugin's ABI, extension points and digest. It is loaded as `run` would load it."""
    from dispatcher.placement import Point

    plugin = _load(module, guest_config)
    points = [point for point in Point if point in plugin.extension_points()]
    typer.echo(f"ABI:               {plugin.ABI}")
    typer.echo(f"Extension points:  {', '.join(points)}")
    typer.echo(f"Size:              {plugin.module.size:,} bytes")
    typer.echo(f"SHA-256:           {plugin.module.sha256}")


@app.command("test")
def try_out(
    module: Module,
    guest_config: GuestConfig = "",
    cluster: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME:LABEL=VALUE,...",
            help="Repeat for each. The default is three, labelled region, price and renewable.",
        ),
    ] = None,
    job: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME:KEY=VALUE,...",
            help="Repeat for each. The keys are namespace, timeLimit, waited, and annotations with"
            " a prefix. The first job is the one that is placed. The default is three.",
        ),
    ] = None,
    annotation: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="An annotation of the first job.")
    ] = None,
) -> None:
    """Show how a plugin orders sample jobs, and judges sample clusters."""
    from dispatcher.placement import Point
    from dispatcher.tools.plugin import rank_sample_job, sort_sample_jobs

    clusters = _named("--cluster", cluster or _SAMPLE_FLEET, example="oslo:region=eu")
    first, *others = _named("--job", job or _SAMPLE_JOBS, example="train:timeLimit=2h").items()
    jobs = [_sample_job(*first, _pairs("--annotation", annotation or []))]
    jobs += [_sample_job(*each, {}) for each in others]
    plugin = _load(module, guest_config)
    points, tables = set(plugin.extension_points()), []
    if Point.QUEUE_SORT in points:
        tables.append(_order_table(sort_sample_jobs(plugin, jobs)))
    if points - {Point.QUEUE_SORT}:
        tables.append(_ranking_table(rank_sample_job(plugin, clusters, jobs[0]), plugin.name))
    typer.echo("\n\n".join(tables))


def _load(module: str, guest_config: str) -> "WasmPlugin":
    from dispatcher.tools.plugin import load_plugin

    configure_logging(format="console")
    return load_plugin(module, guest_config)


def _named(flag: str, texts: Sequence[str], example: str) -> dict[str, dict[str, str]]:
    """Reads each `NAME:KEY=VALUE,...`."""
    named: dict[str, dict[str, str]] = {}
    for name, _, pairs in (each.partition(":") for each in texts):
        if not name or "=" in name or name in named:
            raise ConfigurationError(f"each {flag} needs a name of its own, as in {example}")
        named[name] = _pairs(flag, pairs.split(",") if pairs else [])
    return named


def _pairs(flag: str, texts: list[str]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise ConfigurationError(f"{flag}: {text!r} is not of the form key=value")
    parts = (text.partition("=") for text in texts)
    return {key.strip(): value.strip() for key, _, value in parts}


def _sample_job(
    name: str, fields: Mapping[str, str], annotations: Mapping[str, str]
) -> "SampleJob":
    from dispatcher.tools.plugin import SampleJob

    seconds: dict[str, float] = {}
    for key, value in fields.items():
        if key in ("timeLimit", "waited"):
            try:
                seconds[key] = parse_duration(value)
            except ValueError as error:
                raise ConfigurationError(f"--job {name}: {key} {error}") from None
        elif key != "namespace" and "/" not in key:
            raise ConfigurationError(
                f"--job {name}: {key!r} is not namespace, timeLimit, waited, "
                "or an annotation with a prefix, such as example.com/team"
            )
    if seconds.get("waited", 0) > time.time():
        raise ConfigurationError(f"--job {name}: waited must not reach back before 1970")
    return SampleJob(
        name=name,
        namespace=fields.get("namespace", "default"),
        annotations={**annotations, **{key: fields[key] for key in fields if "/" in key}},
        time_limit=seconds.get("timeLimit"),
        waited=seconds.get("waited", 0),
    )


def _order_table(keys: Mapping["SampleJob", int]) -> str:
    rows = [("PLACE", "JOB", "NAMESPACE", "TIME LIMIT", "WAITED", "SORT KEY")]
    for place, (job, key) in enumerate(keys.items(), start=1):
        limit = "-" if job.time_limit is None else format_duration(job.time_limit)
        rows.append(
            (str(place), job.name, job.namespace, limit, format_duration(job.waited), str(key))
        )
    return "\n".join(table_lines(rows))


def _ranking_table(ranking: "Ranking", plugin: str) -> str:
    rows = [("CLUSTER", "SCORE", "VERDICT")]
    for candidate in ranking.candidates:
        verdict = "chosen" if candidate is ranking.candidates[0] else "passed"
        rows.append((candidate.name, str(ranking.scores_of(candidate).get(plugin, "-")), verdict))
    for name, status in ranking.refusals.items():
        why = status.message if status.plugin == plugin else status.reason
        retry = (
            f" (ask again in {format_duration(status.retry_after)})" if status.retry_after else ""
        )
        rows.append((name, "-", f"refused: {why}{retry}"))
    return "\n".join(
        table_lines([(name, score.rjust(5), verdict) for name, score, verdict in rows])
    )
