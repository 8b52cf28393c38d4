"""Runs a client-go credential plugin.

kubernetes-asyncio's runner is not used: it hides the plugin's prompts, cannot be stopped, does not
tell the plugin of its cluster, and never renews a certificate.
"""

import math
import os
import subprocess
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

import anyio
import orjson
from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from dispatcher.kube.credentials import Credentials
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.resources import Json

UNATTENDED_SECONDS = 30
_SHARE_OF_LIFETIME_USED = 0.8
_UNSEEN = "; run it at a terminal to see what it says"
_CHUNK_BYTES = 64 << 10
_STDIN, _STDERR = 0, 2


class _ExecEnvVar(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str
    value: str | None = None


class ExecConfig(BaseModel):
    """A kubeconfig's `exec`."""

    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True)

    api_version: str
    command: str
    args: tuple[str, ...] = ()
    env: tuple[_ExecEnvVar, ...] = ()
    provide_cluster_info: bool = False
    install_hint: str = ""
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"


@dataclass(frozen=True, slots=True)
class ExecPlugin:
    """What it prints on stdout is secret, so no error quotes it."""

    config: ExecConfig = field(repr=False)
    cluster_info: Json | None = field(default=None, repr=False)
    attended: bool = False
    """Whether a person is there, who sees its stderr and may take any time to sign in."""

    async def fetch(self) -> tuple[Credentials, float]:
        command, output = self.config.command, await self._run()
        try:
            status = orjson.loads(output)["status"]
            credentials = Credentials(
                status.get("token") or "",
                (status.get("clientCertificateData") or "").encode(),
                (status.get("clientKeyData") or "").encode(),
            )
            lifetime = _seconds_until(status.get("expirationTimestamp"))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise BadCredentials(f"{command} did not print an ExecCredential") from None
        if credentials == Credentials():
            raise BadCredentials(f"{command} printed neither a token nor a certificate")
        return credentials, lifetime * _SHARE_OF_LIFETIME_USED

    async def _run(self) -> bytes:
        command, interactive = self.config.command, self._is_interactive()
        try:
            with anyio.fail_after(None if self.attended else UNATTENDED_SECONDS):
                status, output = await _run_process(
                    [command, *self.config.args],
                    env=self._environment(interactive),
                    stdin=None if interactive else subprocess.DEVNULL,
                    # With nobody there, stderr would end in a log, and it may hold a secret.
                    stderr=None if self.attended else subprocess.DEVNULL,
                )
        except TimeoutError:
            raise BadCredentials(f"{command} took over {UNATTENDED_SECONDS} s{_UNSEEN}") from None
        except OSError as error:
            hint = " ".join(self.config.install_hint.split())
            cause = f"cannot run {command}: {error.strerror}"
            raise BadCredentials(f"{cause}. {hint}" if hint else cause) from None
        except ValueError:
            raise BadCredentials(
                f"the arguments or variables of {command!r} are not valid"
            ) from None
        if status:
            remark = "" if self.attended else _UNSEEN
            raise BadCredentials(f"{command} exited with status {status}{remark}")
        return output

    def _is_interactive(self) -> bool:
        mode, has_terminal = self.config.interactive_mode, self.attended and os.isatty(_STDIN)
        if mode == "Always" and not has_terminal:
            raise BadCredentials(
                f"{self.config.command} has interactiveMode Always, and there is no terminal"
            )
        return has_terminal and mode != "Never"

    def _environment(self, interactive: bool) -> dict[str, str]:
        cluster = {"cluster": self.cluster_info} if self.config.provide_cluster_info else {}
        request = {
            "apiVersion": self.config.api_version,
            "kind": "ExecCredential",
            "spec": {"interactive": interactive, **cluster},
        }
        return {
            **os.environ,
            **{variable.name: variable.value or "" for variable in self.config.env},
            "KUBERNETES_EXEC_INFO": orjson.dumps(request).decode(),
        }


def is_at_a_terminal() -> bool:
    """Whether a person is there to answer a credential plugin's prompts."""
    return os.isatty(_STDIN) and os.isatty(_STDERR)


async def _run_process(command: list[str], **options: Any) -> tuple[int, bytes]:
    """With a real pipe. uvloop would give it a socket, which cannot be opened as /dev/stdout."""
    reading, writing = os.pipe()
    try:
        try:
            process = await anyio.open_process(command, stdout=writing, **options)
        finally:
            os.close(writing)
        output = b""
        async with process:
            while True:
                await anyio.wait_readable(reading)
                if not (chunk := os.read(reading, _CHUNK_BYTES)):
                    return await process.wait(), output
                output += chunk
    finally:
        os.close(reading)


def _seconds_until(moment: str | None) -> float:
    if not moment:
        return math.inf
    return (datetime.fromisoformat(moment) - datetime.now(UTC)).total_seconds()
