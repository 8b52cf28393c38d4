"""`dispatcher config`"""

from typing import Annotated, Literal

import typer

from dispatcher.cli import flags
from dispatcher.cli.output import print_document

app = typer.Typer(help="Check configuration files.", no_args_is_help=True)


@app.command()
def check(
    config: flags.Config = None,
    output: Annotated[Literal["yaml", "json"], flags.OUTPUT] = "yaml",
) -> None:
    """Print the effective settings. It loads files, adapters and plugins as `run` would."""
    from dispatcher.tools.config import effective_settings

    print_document(effective_settings(flags.options_of(config, log_level="info")), output)


@app.command()
def schema() -> None:
    """Print a JSON Schema of the configuration file, for editors."""
    from dispatcher.settings.schema import json_schema

    print_document(json_schema(), "json")
