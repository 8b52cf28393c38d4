"""A server's address and credentials, which are refreshed when they expire.

Each source of credentials is a value, so comparing two `RestConfig`s shows a change.
"""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import anyio

from dispatcher.kube.errors import BadCredentials

MAX_FILE_BYTES = 4 << 20


class CredentialSource(Protocol):
    async def fetch(self) -> "tuple[Credentials, float]":
        """Credentials, and for how many seconds they may be used."""


@dataclass(frozen=True, slots=True)
class Credentials:
    """A bearer token, a client certificate with its key (PEM), both, or neither."""

    token: str = field(default="", repr=False)
    certificate: bytes = field(default=b"", repr=False)
    key: bytes = field(default=b"", repr=False)
    scheme: str = "Bearer"

    def __post_init__(self) -> None:
        if not (self.token.isascii() and self.token.isprintable()):
            raise BadCredentials("the token has characters that cannot go in a header")

    async def fetch(self) -> "tuple[Credentials, float]":
        return self, math.inf


@dataclass(frozen=True, slots=True)
class RestConfig:
    """All that is needed to reach one API server."""

    server: str
    credentials: CredentialSource = field(default_factory=Credentials)
    ca: bytes = field(default=b"", repr=False)
    tls_server_name: str = ""
    proxy: str = field(default="", repr=False)
    verify_tls: bool = True
    impersonation: tuple[tuple[str, str], ...] = ()
    """Headers, such as `Impersonate-User`."""
    credential_cache: "CredentialCache" = field(init=False, repr=False, compare=False)
    """Shared by all its clients, so that a user signs in once."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "credential_cache", CredentialCache(self.credentials))

    def can_share_connections(self, other: "RestConfig") -> bool:
        """A token goes with each request, but a client certificate belongs to the connection."""
        sources = self.credentials, other.credentials
        has_certificate = any(isinstance(s, Credentials) and s.certificate for s in sources)
        return not has_certificate and replace(self, credentials=other.credentials) == other


class CredentialCache:
    """Fetches from a source once, and again when the result expires or is turned down."""

    def __init__(self, source: CredentialSource) -> None:
        self._source = source
        self._current = Credentials()
        self._good_until = -math.inf
        self._fetching = anyio.Lock()

    async def get(self) -> Credentials:
        if anyio.current_time() >= self._good_until:
            async with self._fetching:
                if anyio.current_time() >= self._good_until:
                    self._current, lifetime = await self._source.fetch()
                    self._good_until = anyio.current_time() + lifetime
        return self._current

    async def switch_to(self, source: CredentialSource) -> None:
        """Later requests use that source. Watches and streams that are open stay so."""
        async with self._fetching:
            self._source, self._good_until = source, -math.inf

    def discard(self, rejected: Credentials) -> None:
        if rejected == self._current:
            self._good_until = -math.inf


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadCredentials(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise BadCredentials(f"{str(path)!r} is not a valid path") from None
    if len(content) > MAX_FILE_BYTES:
        raise BadCredentials(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB")
    return content
