"""Makes wasm plugins from `pluginConfig` entries, and notices when their modules change."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from dispatcher.kube.resources import Json
from dispatcher.placement import PluginError
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.files import FileWatch
from dispatcher.settings.wasm import WasmArgs
from dispatcher.wasm import sources
from dispatcher.wasm.cache import ModuleCache
from dispatcher.wasm.errors import BadPlugin
from dispatcher.wasm.sources import FetchedModule

if TYPE_CHECKING:
    from dispatcher.wasm.loader import ModuleLoader
    from dispatcher.wasm.plugin import WasmPlugin

log = structlog.get_logger()

SECONDS_IF_CACHED = 5.0


class WasmFactory:
    """A `PluginFactory`. Keep one across reloads: it holds the compiled modules.

    Only a dispatcher gives it a cache. A command must say that a module cannot be had.
    """

    def __init__(self, cache: ModuleCache | None = None) -> None:
        self._cache = cache
        self._files = FileWatch()
        self._downloaded: dict[str, FetchedModule] = {}
        """By URL, so that all profiles get one module, and wait for its server once."""
        self._failed: dict[str, tuple[WasmArgs, FetchedModule | None]] = {}
        """Each with the cached module that is used instead, if there is one."""
        self._retried: dict[str, FetchedModule] = {}

    def __call__(self, name: str, args: Json) -> "WasmPlugin | None":
        """Blocks while it downloads, compiles and starts the guest."""
        if not WasmArgs.recognises(args):
            return None
        try:
            return self.load(name, WasmArgs.parse(args))
        except ConfigurationError as error:
            raise PluginError(str(error)) from None

    def load(self, name: str, args: WasmArgs) -> "WasmPlugin":
        if path := sources.local_path(args.url):
            self._files.add(path)
        try:
            if self._cache and args.is_remote:
                return self._load_remote(name, args, self._cache)
            return self._loader.load(name, sources.fetch(args).code, args)
        except BadPlugin as error:
            raise BadPlugin(f"cannot load {sources.for_display(args.url)}: {error}") from None

    def begin_reload(self) -> None:
        """Each URL is asked again at its next use, unless a retry has just done that."""
        self._downloaded, self._failed, self._retried = self._retried, {}, {}

    def files_changed(self) -> list[Path]:
        """The files, of all that it has tried to load, that changed since they were last seen."""
        return self._files.changed()

    def downloads_changed(self) -> list[str]:
        """The URLs at which a retry has found a new module, until the next reload."""
        return [sources.for_display(url) for url in list(self._retried)]

    def retry_downloads(self) -> None:
        """Blocks. A reload may run on another thread meanwhile."""
        for url, (args, cached) in list(self._failed.items()):
            try:
                module = sources.fetch(args, cached)
            except BadPlugin as error:
                shown = sources.for_display(url)
                log.warning("Still cannot download a plugin", url=shown, error=str(error))
                continue
            if self._failed.pop(url, None) and module != cached:
                self._retried[url] = module

    def _load_remote(self, name: str, args: WasmArgs, cache: ModuleCache) -> "WasmPlugin":
        cached, module = cache.get(args), self._downloaded.get(args.url)
        if not (module and module.has_sha256(args.sha256)):
            module = self._downloaded[args.url] = self._download(args, cached)
        plugin = self._loader.load(name, module.code, args)
        if module != cached:  # only now, so that a broken module replaces no good one
            cache.put(args, module)
            log.info(
                "Downloaded a plugin",
                url=sources.for_display(args.url),
                sha256=plugin.module.sha256,
            )
        return plugin

    def _download(self, args: WasmArgs, cached: FetchedModule | None) -> FetchedModule:
        if cached and args.is_pinned:
            return cached
        try:
            return sources.fetch(args, cached, SECONDS_IF_CACHED if cached else None)
        except BadPlugin as error:
            self._failed[args.url] = args, cached
            if not cached:
                raise
            shown = sources.for_display(args.url)
            log.warning(
                "Cannot download a plugin; using the cached one", url=shown, error=str(error)
            )
            return cached

    @cached_property
    def _loader(self) -> "ModuleLoader":
        from dispatcher.wasm.loader import ModuleLoader  # wasmtime is slow to import

        return ModuleLoader()
