"""`dispatcher plugin`"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dispatcher.cli import flags
from dispatcher.cli.output import note, table_lines
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.values import format_duration, parse_duration
from dispatcher.telemetry.logs import configure_logging

if TYPE_CHECKING:
    from dispatcher.placement import Ranking
    from dispatcher.tools.plugin import SampleJob
    from dispatcher.wasm.plugin import WasmPlugin

app = typer.Typer(
    help="Write, try and publish WebAssembly placement plugins.", no_args_is_help=True
)

_NAMESPACE = "default"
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
PlainHttp = Annotated[bool, typer.Option("--plain-http", help="Reach the registry without TLS.")]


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
def inspect(module: Module, guest_config: GuestConfig = "", plain_http: PlainHttp = False) -> None:
    """Show a plugin's ABI, extension points and digest. It is loaded as `run` would load it."""
    from dispatcher.placement import Point

    plugin = _load(module, guest_config, plain_http)
    points = [point for point in Point if point in plugin.extension_points()]
    typer.echo(f"ABI:               {plugin.ABI}")
    typer.echo(f"Extension points:  {', '.join(points)}")
    typer.echo(f"Size:              {plugin.module.size:,} bytes")
    typer.echo(f"SHA-256:           {plugin.module.sha256}")


@app.command()
def push(
    module: Module,
    target: Annotated[str, typer.Argument(help="Such as oci://registry.example.com/cost:v1.")],
    plain_http: PlainHttp = False,
) -> None:
    """Push a plugin to a registry, and print its guestURL. It signs in as `docker login` did."""
    from dispatcher.settings.wasm import OciReference
    from dispatcher.tools.plugin import push_plugin

    try:
        reference = OciReference.parse(target)
    except ValueError as error:
        raise ConfigurationError(f"the target {error}") from None
    if reference.digest:
        raise ConfigurationError("the target must have a tag, and no digest")
    typer.echo(str(push_plugin(module, reference, plain_http=plain_http)))


@app.command("test")
def try_out(
    ctx: typer.Context,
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
    job_file: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="Manifests of jobs or Workloads, in place of --job. Each is placed as if it were "
            "alone. May be repeated.",
        ),
    ] = None,
    fleet: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A SimulatedFleet, in place of --cluster.")
    ] = None,
    config: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Settings with the adapters that --job-file needs."),
    ] = None,
    plain_http: PlainHttp = False,
) -> None:
    """Show how a plugin orders jobs, and judges clusters. They are samples, or from your files."""
    from dispatcher.placement import Point
    from dispatcher.tools.plugin import labelled_fleet, rank_sample_jobs, sort_sample_jobs
    from dispatcher.tools.simulate.fleet_file import DescribedFleet

    if job and job_file:
        ctx.fail("Give either --job or --job-file, not both.")
    if cluster and fleet:
        ctx.fail("Give either --cluster or --fleet, not both.")
    labels = _named("--cluster", cluster or _SAMPLE_FLEET, example="oslo:region=eu")
    clusters = DescribedFleet(fleet, _NAMESPACE).feed if fleet else labelled_fleet(labels)
    jobs = _jobs_in(job_file, config) if job_file else _sample_jobs(job or _SAMPLE_JOBS)
    jobs[0] = _annotated(jobs[0], _pairs("--annotation", annotation or []))
    plugin = _load(module, guest_config, plain_http)
    points, tables = set(plugin.extension_points()), []
    if Point.QUEUE_SORT in points:
        tables.append(_order_table(sort_sample_jobs(plugin, jobs)))
    if points - {Point.QUEUE_SORT}:
        rankings = rank_sample_jobs(plugin, clusters, jobs if job_file else jobs[:1])
        for sample, ranking in rankings.items():
            heading = f"{sample.job.namespace}/{sample.job.name}:\n" if job_file else ""
            tables.append(heading + _ranking_table(ranking, plugin.name))
    typer.echo("\n\n".join(tables))


def _load(module: str, guest_config: str, plain_http: bool) -> "WasmPlugin":
    from dispatcher.tools.plugin import load_plugin

    configure_logging(format="console")
    return load_plugin(module, guest_config, plain_http=plain_http)


def _jobs_in(files: Sequence[Path], config: list[Path] | None) -> list["SampleJob"]:
    from dispatcher.app.adapters import build_registry
    from dispatcher.tools.plugin import SampleJob
    from dispatcher.tools.simulate.manifests import Manifests

    manifests = Manifests(files, build_registry(flags.options_of(config)), _NAMESPACE, note)
    if reason := next(iter(manifests.unsized.values()), None):
        raise ConfigurationError(reason)
    return [SampleJob(job) for job in manifests.jobs()]


def _sample_jobs(texts: Sequence[str]) -> list["SampleJob"]:
    named = _named("--job", texts, example="train:timeLimit=2h")
    return [_sample_job(name, fields) for name, fields in named.items()]


def _annotated(sample: "SampleJob", annotations: Mapping[str, str]) -> "SampleJob":
    job = sample.job
    return replace(sample, job=replace(job, annotations={**annotations, **job.annotations}))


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


def _sample_job(name: str, fields: Mapping[str, str]) -> "SampleJob":
    from dispatcher.kube.resources import ObjectKey
    from dispatcher.placement import Job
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
    job = Job(
        key=ObjectKey(fields.get("namespace", _NAMESPACE), name),
        uid=name,
        name=name,
        annotations={key: fields[key] for key in fields if "/" in key},
        time_limit=seconds.get("timeLimit"),
    )
    return SampleJob(job, waited=seconds.get("waited", 0))


def _order_table(keys: Mapping["SampleJob", int]) -> str:
    rows = [("PLACE", "JOB", "NAMESPACE", "TIME LIMIT", "WAITED", "SORT KEY")]
    for place, (sample, key) in enumerate(keys.items(), start=1):
        job, waited = sample.job, format_duration(sample.waited)
        limit = "-" if job.time_limit is None else format_duration(job.time_limit)
        rows.append((str(place), job.name, job.namespace, limit, waited, str(key)))
    return "\n".join(table_lines(rows))


def _ranking_table(ranking: "Ranking", plugin: str) -> str:
    from dispatcher.placement import Room

    rows = [("CLUSTER", "SCORE", "VERDICT")]
    for candidate in ranking.candidates:
        verdict = "chosen" if candidate is ranking.candidates[0] else "passed"
        if candidate.fit.room is Room.FULL:
            verdict += f", but has no room: {candidate.fit.reason}"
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
