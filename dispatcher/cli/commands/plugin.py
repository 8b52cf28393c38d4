"""`dispatcher plugin`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dispatcher.settings.errors import ConfigurationError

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
GuestConfig = Annotated[str, typer.Option(help="What the plugin gets as its guestConfig.")]


@app.command()
def new(
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    language: Annotated[Literal["rust", "go"], typer.Option(help="The language to write it in.")],
) -> None:
    """Start a plugin: working source, a unit test, the SDK, and a configuration that enables it."""
    from shlex import quote

    from dispatcher.wasm import projects

    projects.create(folder, language)
    typer.echo(f"Created {folder}. To build and try it:")
    typer.echo(f"  dispatcher plugin test {quote(str(folder))}")


@app.command()
def inspect(module: Module, guest_config: GuestConfig = "") -> None:
    """Start a plugin as the dispatcher would, and show its ABI, extension points and digest."""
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
    """Place one job on an imaginary fleet, and show the plugin's verdict on each cluster."""
    from dispatcher.kube.resources import ObjectKey
    from dispatcher.placement import ClusterFacts, CycleState, Handle, Job, PluginRegistry, Snapshot

    snapshot = Snapshot()
    for name, _, labels in (each.partition(":") for each in cluster or _SAMPLE_FLEET):
        if not name or "=" in name or name in snapshot.workers:
            raise ConfigurationError("each --cluster needs a name of its own, as in oslo:region=eu")
        pairs = _pairs("--cluster", labels.split(",") if labels else [])
        snapshot.worker(name).set_facts(ClusterFacts(labels=pairs))
    annotations = _pairs("--annotation", annotation or [])
    job = Job(
        key=ObjectKey("default", "sample"), uid="sample", name="sample", annotations=annotations
    )

    plugin = _load(module, guest_config)
    handle = Handle.from_configuration(None, PluginRegistry(enabled=[plugin]))
    ranking = handle.rank(CycleState(snapshot), job)
    if ranking.failure:
        raise ConfigurationError(ranking.failure)
    _show(ranking, plugin.name)


def _load(module: str, guest_config: str) -> "WasmPlugin":
    from dispatcher.telemetry.logs import configure_logging
    from dispatcher.wasm import WasmFactory, projects
    from dispatcher.wasm.args import WasmArgs

    configure_logging(format="console")
    if "://" in module:
        source = {"guestURL": module}
    else:
        source = {"guestPath": str(projects.module_of(Path(module)))}
    return WasmFactory().load("plugin", WasmArgs.parse({**source, "guestConfig": guest_config}))


def _pairs(flag: str, texts: list[str]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise ConfigurationError(f"{flag}: {text!r} is not of the form key=value")
    parts = (text.partition("=") for text in texts)
    return {key.strip(): value.strip() for key, _, value in parts}


def _show(ranking: "Ranking", plugin: str) -> None:
    rows = [("CLUSTER", "SCORE", "VERDICT")]
    for candidate in ranking.candidates:
        verdict = "chosen" if candidate is ranking.candidates[0] else "passed"
        rows.append((candidate.name, str(ranking.scores_of(candidate).get(plugin, "-")), verdict))
    for name, status in ranking.refusals.items():
        rows.append((name, "-", f"refused: {status.reason.removeprefix(f'{plugin}: ')}"))
    width = max(len(name) for name, _, _ in rows)
    for name, score, verdict in rows:
        typer.echo(f"{name:<{width}}  {score:>5}  {verdict}")
