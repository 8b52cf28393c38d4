"""Builds the placement profiles with their plugins, and again when a file or a module changes."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

import anyio
import structlog

from dispatcher.app.options import Options
from dispatcher.placement import BadProfile, Handle, Plugin, PluginRegistry, build_handles
from dispatcher.placement.framework.registry import MeterSource, unmetered
from dispatcher.settings.documents import read_documents
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.files import FileWatch
from dispatcher.wasm import WasmFactory
from dispatcher.wasm.cache import ModuleCache, default_folder

log = structlog.get_logger()

ENTRY_POINT_GROUP = "dispatcher.plugins"
POLL_SECONDS = 1
RETRY_SECONDS = 60


def handles_for(
    options: Options, wasm: WasmFactory, meter_for: MeterSource = unmetered
) -> list[Handle]:
    """One `Handle` for each profile. It blocks while wasm modules are fetched and compiled."""
    installed = {entry.name: _lazily(entry) for entry in entry_points(group=ENTRY_POINT_GROUP)}
    registry = PluginRegistry(
        enabled=options.plugins, available=installed, factories=[wasm], meter_for=meter_for
    )
    settings = options.configuration
    try:
        return build_handles(settings.placement, registry, estimator=settings.estimator.enabled)
    except BadProfile as error:
        raise ConfigurationError(str(error)) from None


class ProfileLoader:
    def __init__(self, options: Options, meter_for: MeterSource) -> None:
        self._options = options
        self._meter_for = meter_for
        folder = options.configuration.placement.plugin_cache_dir or default_folder()
        self._wasm = WasmFactory(ModuleCache(folder))
        self._files = FileWatch()

    async def load(self) -> list[Handle]:
        self._files.add(*self._options.configuration.sources.files)
        return await self._build(self._options)

    async def reload_on_change(self, on_reload: Callable[[list[Handle]], None]) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._retry_downloads)  # apart, so that a slow server delays no edit
            await self._follow_changes(on_reload)

    async def _retry_downloads(self) -> None:
        while True:
            await anyio.sleep(RETRY_SECONDS)
            await anyio.to_thread.run_sync(self._wasm.retry_downloads, abandon_on_cancel=True)

    async def _follow_changes(self, on_reload: Callable[[list[Handle]], None]) -> None:
        while True:
            await anyio.sleep(POLL_SECONDS)
            edited = self._files.changed()
            files = map(str, (*edited, *self._wasm.files_changed()))
            if not (changed := [*files, *self._wasm.downloads_changed()]):
                continue
            self._wasm.begin_reload()
            try:
                options = await anyio.to_thread.run_sync(self._read_again, edited)
                on_reload(await self._build(options))
            except ConfigurationError as error:
                log.error("Cannot reload; the profiles in force stay", error=str(error))
            else:
                log.info(
                    "Reloaded the placement profiles; other settings need a restart", files=changed
                )

    def _read_again(self, edited: Sequence[Path]) -> Options:
        for file in edited:
            if not read_documents(file):  # it is being rewritten, and would drop every filter
                raise ConfigurationError(f"{file} is empty")
        return Options.of(self._options.applied)

    async def _build(self, options: Options) -> list[Handle]:
        build = partial(handles_for, options, self._wasm, self._meter_for)
        return await anyio.to_thread.run_sync(build, abandon_on_cancel=True)


def _lazily(entry: EntryPoint) -> Callable[..., Plugin]:
    def build(**args: Any) -> Plugin:
        plugin: Plugin = entry.load()(**args)
        return plugin

    return build
