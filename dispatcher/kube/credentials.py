"""Where a server is, and the proof of who we are, kept fresh.

Everything that describes a source is a value, so a change of credentials is an inequality.
"""

import math
import os
import subprocess
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

import anyio
import orjson

from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.resources import Json

MAX_FILE_BYTES = 4 << 20
FILE_REREAD_SECONDS = 60
COMMAND_TIMEOUT_SECONDS = 30
_SHARE_OF_LIFETIME_USED = 0.8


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
class CredentialFiles:
    """Files that someone else rotates, such as a projected service-account token."""

    token: Path | None = None
    certificate: Path | None = None
    key: Path | None = None
    inline: Credentials = field(default_factory=Credentials)

    async def fetch(self) -> tuple[Credentials, float]:
        token = read_file(self.token).decode(errors="replace").strip() if self.token else ""
        certificate = read_file(self.certificate) if self.certificate else b""
        key = read_file(self.key) if self.key else b""
        credentials = Credentials(
            token or self.inline.token,
            certificate or self.inline.certificate,
            key or self.inline.key,
        )
        return credentials, FILE_REREAD_SECONDS


@dataclass(frozen=True, slots=True)
class CredentialCommand:
    """A client-go credential plugin. Its output is secret, so no error quotes it."""

    api_version: str
    command: str
    args: tuple[str, ...] = field(default=(), repr=False)
    env: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    cluster_info: Json | None = field(default=None, repr=False)

    async def fetch(self) -> tuple[Credentials, float]:
        output = await self._run()
        try:
            status = orjson.loads(output)["status"]
            credentials = Credentials(
                status.get("token") or "",
                (status.get("clientCertificateData") or "").encode(),
                (status.get("clientKeyData") or "").encode(),
            )
            lifetime = _seconds_until(status.get("expirationTimestamp"))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise BadCredentials(f"{self.command} did not print an ExecCredential") from None
        if credentials == Credentials():
            raise BadCredentials(f"{self.command} printed neither a token nor a certificate")
        return credentials, lifetime * _SHARE_OF_LIFETIME_USED

    async def _run(self) -> bytes:
        cluster = {"cluster": self.cluster_info} if self.cluster_info else {}
        request = {
            "apiVersion": self.api_version,
            "kind": "ExecCredential",
            "spec": {"interactive": False, **cluster},
        }
        env = {
            **os.environ,
            **dict(self.env),
            "KUBERNETES_EXEC_INFO": orjson.dumps(request).decode(),
        }
        try:
            with anyio.fail_after(COMMAND_TIMEOUT_SECONDS):
                done = await anyio.run_process(
                    [self.command, *self.args],
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    check=False,
                )
        except TimeoutError:
            raise BadCredentials(f"{self.command} took over {COMMAND_TIMEOUT_SECONDS} s") from None
        except OSError as error:
            raise BadCredentials(f"cannot run {self.command}: {error.strerror}") from None
        except ValueError:
            raise BadCredentials(
                f"the arguments or variables of {self.command!r} are not valid"
            ) from None
        if done.returncode:
            raise BadCredentials(f"{self.command} exited with status {done.returncode}")
        return done.stdout


@dataclass(frozen=True, slots=True)
class Endpoint:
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


def _seconds_until(moment: str | None) -> float:
    if not moment:
        return math.inf
    return (datetime.fromisoformat(moment) - datetime.now(UTC)).total_seconds()
