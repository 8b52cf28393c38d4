"""What the options add up to."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import TypeAlias

from dispatcher.jobs.adapter import JobAdapter
from dispatcher.placement import Plugin
from dispatcher.settings import loader
from dispatcher.settings.configuration import Configuration


@dataclass(frozen=True, slots=True)
class Blueprint:
    configuration: Configuration = field(default_factory=Configuration)
    adapters: tuple[JobAdapter, ...] | None = None
    """None means those that are installed."""
    plugins: tuple[Plugin, ...] = ()
    kubeconfig: Path | None = None
    context: str | None = None

    @classmethod
    def of(cls, options: Iterable["Option"]) -> "Blueprint":
        blueprint = reduce(lambda so_far, option: option(so_far), options, cls())
        loader.check(blueprint.configuration)
        return blueprint


Option: TypeAlias = Callable[[Blueprint], Blueprint]
