"""Builds the placement profiles with their plugins, and again when one of their files changes."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

import anyio
import structlog

from dispatcher.app.blueprint import Blueprint, Option
from dispatcher.controllers.profiles import Profiles
from dispatcher.placement import BadProfile, Handle, Plugin, Registry, build_handles
from dispatcher.placement.registry import MeterSource, unmetered
from dispatcher.settings.documents import read_documents
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.files import FileWatch
from dispatcher.wasm import WasmFactory

log = structlog.get_logger()

ENTRY_POINT_GROUP = "dispatcher.plugins"
POLL_SECONDS = 1


def handles_for(
    blueprint: Blueprint, wasm: WasmFactory, meter_for: MeterSource = unmetered
) -> list[Handle]:
    """It blocks while modules are fetched and compiled."""
    installed = {entry.name: _lazily(entry) for entry in entry_points(group=ENTRY_POINT_GROUP)}
    registry = Registry(
        enabled=blueprint.plugins, available=installed, factories=[wasm], meter_for=meter_for
    )
    settings = blueprint.configuration
    try:
        return build_handles(settings.placement, registry, estimator=settings.estimator.enabled)
    except BadProfile as error:
        raise ConfigurationError(str(error)) from None


class ProfileLoader:
    def __init__(self, options: Sequence[Option], meter_for: MeterSource) -> None:
        self._options = options
        self._meter_for = meter_for
        self._wasm = WasmFactory()
        self._files = FileWatch()

    async def load(self, blueprint: Blueprint) -> Profiles:
        self._files.add(*blueprint.configuration.sources.files)
        return Profiles(await self._build(blueprint))

    async def reload_on_change(self, profiles: Profiles) -> None:
        while True:
            await anyio.sleep(POLL_SECONDS)
            edited = self._files.changed()
            if not (changed := [*edited, *self._wasm.files_changed()]):
                continue
            try:
                blueprint = await anyio.to_thread.run_sync(self._read_again, edited)
                profiles.replace(await self._build(blueprint))
            except ConfigurationError as error:
                log.error("Cannot reload; the profiles in force stay", error=str(error))
            else:
                files = [str(file) for file in changed]
                log.info(
                    "Reloaded the placement profiles; other settings need a restart", files=files
                )

    def _read_again(self, edited: Sequence[Path]) -> Blueprint:
        _refuse_empty(edited)
        return Blueprint.of(self._options)

    async def _build(self, blueprint: Blueprint) -> list[Handle]:
        build = partial(handles_for, blueprint, self._wasm, self._meter_for)
        return await anyio.to_thread.run_sync(build, abandon_on_cancel=True)


def _refuse_empty(files: Sequence[Path]) -> None:
    """A file that is being written anew is empty for a moment, and would drop every filter."""
    for file in files:
        if not any(True for _ in read_documents(file)):
            raise ConfigurationError(f"{file} is empty")


def _lazily(entry: EntryPoint) -> Callable[..., Plugin]:
    def build(**args: Any) -> Plugin:
        plugin: Plugin = entry.load()(**args)
        return plugin

    return build
