"""`dispatcher config`"""

from typing import Annotated, Literal

import typer

from dispatcher.cli.flags import Config, options_of
from dispatcher.cli.output import print_document

app = typer.Typer(help="Check configuration files.", no_args_is_help=True)


@app.command()
def check(
    config: Config = None,
    output: Annotated[
        Literal["yaml", "json"], typer.Option("--output", "-o", help="The form of the result.")
    ] = "yaml",
) -> None:
    """Load the files, adapters and plugins as `run` would, and print the settings in force."""
    from dispatcher.tools.config import effective_settings

    print_document(effective_settings(options_of(config, log_level="info")), output)


@app.command()
def schema() -> None:
    """Print a JSON Schema of the configuration file, for editors."""
    from dispatcher.settings.schema import json_schema

    print_document(json_schema(), "json")
