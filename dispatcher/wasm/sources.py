"""Reads a module from where a plugin's arguments say it is."""

import asyncio
import hashlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

import aiohttp

from dispatcher.settings.wasm import OciReference, WasmArgs
from dispatcher.wasm.errors import BadPlugin
from dispatcher.wasm.limits import MODULE_BYTES, check_module_size
from dispatcher.wasm.oci import artifact

T = TypeVar("T")

DOWNLOAD_SECONDS = 30.0
_BUILTIN = Path(__file__).with_name("builtin")
_MAGIC = b"\0asm"


class FetchedModule(NamedTuple):
    code: bytes
    manifest: bytes = b""
    """From a registry. It ties the code to the digest in a URL."""

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.code).hexdigest()

    def has_sha256(self, expected: str | None) -> bool:
        return not expected or self.sha256 == expected.lower()


def local_path(url: str) -> Path | None:
    """As in kube-scheduler's extension, what follows `file://` may be a relative path."""
    scheme, _, rest = url.partition("://")
    return Path(rest) if scheme == "file" else None


def for_display(url: str) -> str:
    """A download's user, password and query may all be credentials."""
    if not url.startswith("http"):
        return url.removeprefix("file://")
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def fetch(
    args: WasmArgs, known: FetchedModule | None = None, seconds: float | None = None
) -> FetchedModule:
    """Blocks. A registry is not asked for the module that is already `known`."""
    seconds = seconds or DOWNLOAD_SECONDS
    if path := local_path(args.url):
        module = FetchedModule(read_file(path))
    elif reference := args.reference:
        module = _within(seconds, lambda: _pull(reference, args.plain_http, known, seconds))
    elif args.is_remote:
        module = FetchedModule(_within(seconds, lambda: asyncio.run(_download(args.url, seconds))))
    else:
        module = FetchedModule(_read_builtin(args.url.removeprefix("builtin://")))
    if not module.has_sha256(args.sha256):
        raise BadPlugin(f"its SHA-256 is {module.sha256}, not what args.sha256 says")
    if not module.code.startswith(_MAGIC):  # wasmtime would take it for the text format
        raise BadPlugin("it is not a WebAssembly module; name the .wasm file of a built plugin")
    return module


def read_file(path: Path) -> bytes:
    try:
        if not path.is_file():  # a pipe would block
            problem = "it is not a regular file" if path.exists() else "there is no such file"
            raise BadPlugin(f"{problem}; name the .wasm file of a built plugin")
        with path.open("rb") as file:
            code = file.read(MODULE_BYTES + 1)
    except OSError as error:
        raise BadPlugin(f"it cannot be read: {error.strerror}") from None
    check_module_size(len(code))
    return code


def _read_builtin(name: str) -> bytes:
    shipped = {path.stem: path for path in _BUILTIN.glob("*.wasm")}
    if name not in shipped:
        raise BadPlugin(f"no such plugin is built in; choose from {', '.join(sorted(shipped))}")
    return read_file(shipped[name])


def _within(seconds: float, download: Callable[[], T]) -> T:
    """On a thread of its own, since no timeout of a socket covers a slow resolver, and the caller
    may be in an event loop. One that is given up ends by its own deadline, and holds up no exit.
    """
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(download())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="wasm-download", daemon=True).start()
    try:
        return outcome.result(seconds)
    except TimeoutError:
        raise BadPlugin(f"the download took more than {seconds:g} s") from None
    except BadPlugin:
        raise
    except Exception as error:  # whatever a server provokes, a cached module must stay usable
        raise BadPlugin(f"the download failed ({type(error).__name__}); check guestURL") from None


def _pull(
    reference: OciReference, plain_http: bool, known: FetchedModule | None, seconds: float
) -> FetchedModule:
    from dispatcher.wasm.oci.client import RegistryClient  # oras is slow to import

    with RegistryClient(reference, seconds, plain_http=plain_http).connected() as registry:
        manifest = registry.pull_manifest()
        layer = artifact.layer_of(manifest)
        if known and artifact.digest_of(known.code) == layer.digest:
            return FetchedModule(known.code, manifest)
        return FetchedModule(registry.pull_layer(layer), manifest)


async def _download(url: str, seconds: float) -> bytes:
    code = bytearray()
    deadline = aiohttp.ClientTimeout(total=seconds)
    try:
        async with (
            aiohttp.ClientSession(timeout=deadline, trust_env=True) as session,
            session.get(url) as response,
        ):
            if response.status != 200:
                raise BadPlugin(f"the server answered HTTP {response.status}; check guestURL")
            check_module_size(response.content_length or 0)
            async for chunk in response.content.iter_any():
                code += chunk
                check_module_size(len(code))
    except aiohttp.ClientError as error:
        # Only this kind of error is known not to quote the whole URL.
        cause = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
        raise BadPlugin(f"the download failed ({cause}); check guestURL") from None
    return bytes(code)
