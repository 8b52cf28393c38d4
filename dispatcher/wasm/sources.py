"""Reads a module from where a plugin's arguments say it is."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp

from dispatcher.wasm.errors import BadPlugin
from dispatcher.wasm.limits import MIB, MODULE_BYTES

DOWNLOAD_SECONDS = 30.0
SCHEMES = ("builtin", "file", "http", "https")
_BUILTIN = Path(__file__).with_name("builtin")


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


def read_url(url: str) -> bytes:
    """Blocks. A download gets a thread and a loop of its own, whatever the caller's are doing."""
    if path := local_path(url):
        return read_file(path)
    if url.startswith("builtin://"):
        return _read_builtin(url.removeprefix("builtin://"))
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, _download(url)).result()


def read_file(path: Path) -> bytes:
    try:
        if not path.is_file():  # a pipe would block
            problem = "it is not a regular file" if path.exists() else "there is no such file"
            raise BadPlugin(f"{problem}; name the .wasm file of a built plugin")
        with path.open("rb") as file:
            code = file.read(MODULE_BYTES + 1)
    except OSError as error:
        raise BadPlugin(f"it cannot be read: {error.strerror}") from None
    _check_size(len(code))
    return code


def _read_builtin(name: str) -> bytes:
    shipped = {path.stem: path for path in _BUILTIN.glob("*.wasm")}
    if name not in shipped:
        raise BadPlugin(f"no such plugin is built in; choose from {', '.join(sorted(shipped))}")
    return read_file(shipped[name])


async def _download(url: str) -> bytes:
    code = bytearray()
    deadline = aiohttp.ClientTimeout(total=DOWNLOAD_SECONDS)
    try:
        async with (
            aiohttp.ClientSession(timeout=deadline, trust_env=True) as session,
            session.get(url) as response,
        ):
            if response.status != 200:
                raise BadPlugin(f"the server answered HTTP {response.status}; check guestURL")
            _check_size(response.content_length or 0)
            async for chunk in response.content.iter_any():
                code += chunk
                _check_size(len(code))
    except TimeoutError:
        raise BadPlugin(f"the download took more than {DOWNLOAD_SECONDS:g} s") from None
    except aiohttp.ClientError as error:
        # Only this kind of error is known not to quote the whole URL.
        cause = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
        raise BadPlugin(f"the download failed ({cause}); check guestURL") from None
    return bytes(code)


def _check_size(size: int) -> None:
    if size > MODULE_BYTES:
        raise BadPlugin(f"it is larger than {MODULE_BYTES // MIB} MiB, the limit for a module")
