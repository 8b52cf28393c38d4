"""Makes wasm plugins from `pluginConfig` entries, and notices when their files change."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from dispatcher.kube.resources import Json
from dispatcher.placement import PluginError
from dispatcher.settings.files import FileWatch
from dispatcher.wasm import sources
from dispatcher.wasm.args import WasmArgs
from dispatcher.wasm.errors import BadPlugin

if TYPE_CHECKING:
    from dispatcher.wasm.loader import ModuleLoader
    from dispatcher.wasm.plugin import WasmPlugin

# An entry with any of these is a wasm plugin, so a misspelled guestURL gets a clear error.
_WASM_KEYS = frozenset({"guesturl", "guestpath", "guestconfig"})


class WasmFactory:
    """A `PluginFactory`. Keep one across reloads: it holds the compiled modules."""

    def __init__(self) -> None:
        self._files = FileWatch()

    def __call__(self, name: str, args: Json) -> "WasmPlugin | None":
        """Blocks while it downloads, compiles and starts the guest."""
        if _WASM_KEYS.isdisjoint(map(str.lower, args)):
            return None
        try:
            return self.load(name, WasmArgs.parse(args))
        except BadPlugin as error:
            raise PluginError(str(error)) from None

    def load(self, name: str, args: WasmArgs) -> "WasmPlugin":
        if path := sources.local_path(args.url):
            self._files.add(path)
        try:
            code = sources.read_url(args.url)
            _check_digest(code, args.sha256)
            return self._loader.load(name, code, args)
        except BadPlugin as error:
            raise BadPlugin(f"cannot load {sources.for_display(args.url)}: {error}") from None

    def files_changed(self) -> list[Path]:
        """The files, of all that it has tried to load, that changed since they were last seen."""
        return self._files.changed()

    @cached_property
    def _loader(self) -> "ModuleLoader":
        from dispatcher.wasm.loader import ModuleLoader  # wasmtime is slow to import

        return ModuleLoader()


def _check_digest(code: bytes, expected: str | None) -> None:
    actual = hashlib.sha256(code).hexdigest()
    if expected and actual != expected.lower():
        raise BadPlugin(f"its SHA-256 is {actual}, not what args.sha256 says")
