"""Keeps the last module from each URL, so that a restart does not need its server.

An entry is one file: the module's digest on a line, the OCI manifest on the next, then the module.
It is replaced in one step, so dispatchers can share a folder.
"""

import base64
import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import structlog

from dispatcher.settings.wasm import WasmArgs
from dispatcher.wasm.errors import BadPlugin
from dispatcher.wasm.limits import MIB
from dispatcher.wasm.oci import artifact
from dispatcher.wasm.sources import FetchedModule, for_display

log = structlog.get_logger()

CACHE_BYTES = 256 * MIB
_PREFIX = "module-"


def default_folder() -> Path:
    # Path.home() raises for a user who has no home, as in some containers.
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(root, "multicluster-dispatcher", "plugins")


class ModuleCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unwritten: dict[str, FetchedModule] = {}

    def get(self, args: WasmArgs) -> FetchedModule | None:
        module = self._unwritten.get(args.url) or self._read(args)
        return module if module and module.has_sha256(args.sha256) else None

    def put(self, args: WasmArgs, module: FetchedModule) -> None:
        header = artifact.digest_of(module.code).encode(), base64.b64encode(module.manifest)
        try:
            self._write(self._file_for(args), b"\n".join((*header, module.code)))
            self._unwritten.pop(args.url, None)
        except OSError as error:
            self._unwritten[args.url] = module
            log.warning(
                "Cannot keep a plugin for the next start; set placement.pluginCacheDir",
                folder=str(self._folder),
                error=error.strerror,
            )
        with suppress(OSError):  # another dispatcher may be at it too
            self._drop_least_used()

    def _file_for(self, args: WasmArgs) -> Path:
        """Not the URL itself, which may hold credentials."""
        return self._folder / f"{_PREFIX}{hashlib.sha256(ascii(args.url).encode()).hexdigest()}"

    def _read(self, args: WasmArgs) -> FetchedModule | None:
        file = self._file_for(args)
        try:
            digest, encoded, code = file.read_bytes().split(b"\n", 2)
            manifest = base64.b64decode(encoded)
            artifact.verify("module", code, digest.decode())
            if reference := args.reference:
                artifact.verify("module", code, artifact.layer_of(manifest).digest)
                if reference.digest:
                    artifact.verify("manifest", manifest, reference.digest)
        except OSError:
            return None
        except (BadPlugin, ValueError):
            log.warning("Ignoring a damaged copy of a plugin", url=for_display(args.url))
            return None
        with suppress(OSError):
            file.touch()
        return FetchedModule(code, manifest)

    def _write(self, file: Path, content: bytes) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(prefix=_PREFIX, dir=self._folder)
        try:
            with os.fdopen(descriptor, "wb") as partial:
                partial.write(content)
            Path(name).replace(file)
        finally:
            Path(name).unlink(missing_ok=True)

    def _drop_least_used(self) -> None:
        entries = {file: file.stat() for file in self._folder.glob(f"{_PREFIX}*")}
        total = 0
        for file in sorted(entries, key=lambda each: entries[each].st_mtime_ns, reverse=True):
            total += entries[file].st_size
            if total > CACHE_BYTES:
                file.unlink()
