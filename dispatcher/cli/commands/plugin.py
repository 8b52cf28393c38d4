"""`dispatcher plugin`"""

from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dispatcher.cli.output import table_lines
from dispatcher.settings.errors import ConfigurationError
from dispatcher.telemetry.logs import configure_logging

if TYPE_CHECKING:
    from dispatcher.placement import Ranking
    from dispatcher.wasm.plugin import WasmPlugin

app = typer.Typer(help="Write and try WebAssembly placement plugins.", no_args_is_help=True)

_SAMPLE_FLEET = (
    "oslo:region=eu,price=3,renewable=98",
    "dublin:region=eu,price=2,renewable=40",
    "ohio:region=us,price=1,renewable=5",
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
    annotation: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="An annotation of the job.")
    ] = None,
) -> None:
    """Show a plugin's verdict on each cluster of a sample fleet."""
    from dispatcher.tools.plugin import rank_sample_job

    clusters: dict[str, dict[str, str]] = {}
    for name, _, labels in (each.partition(":") for each in cluster or _SAMPLE_FLEET):
        if not name or "=" in name or name in clusters:
            raise ConfigurationError("each --cluster needs a name of its own, as in oslo:region=eu")
        clusters[name] = _pairs("--cluster", labels.split(",") if labels else [])
    annotations = _pairs("--annotation", annotation or [])
    plugin = _load(module, guest_config)
    _print_ranking(rank_sample_job(plugin, clusters, annotations), plugin.name)


def _load(module: str, guest_config: str) -> "WasmPlugin":
    from dispatcher.tools.plugin import load_plugin

    configure_logging(format="console")
    return load_plugin(module, guest_config)


def _pairs(flag: str, texts: list[str]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise ConfigurationError(f"{flag}: {text!r} is not of the form key=value")
    parts = (text.partition("=") for text in texts)
    return {key.strip(): value.strip() for key, _, value in parts}


def _print_ranking(ranking: "Ranking", plugin: str) -> None:
    rows = [("CLUSTER", "SCORE", "VERDICT")]
    for candidate in ranking.candidates:
        verdict = "chosen" if candidate is ranking.candidates[0] else "passed"
        rows.append((candidate.name, str(ranking.scores_of(candidate).get(plugin, "-")), verdict))
    for name, status in ranking.refusals.items():
        why = status.message if status.plugin == plugin else status.reason
        rows.append((name, "-", f"refused: {why}"))
    for line in table_lines([(name, score.rjust(5), verdict) for name, score, verdict in rows]):
        typer.echo(line)
