"""Finds a registry's credentials in Docker's config.json, which is also a pull secret's format.

oras has a reader too, but it knows neither DOCKER_CONFIG nor most of the ways to write an entry.
"""

import base64
import os
import subprocess
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from dispatcher.settings.wasm import OciReference
from dispatcher.wasm.errors import BadPlugin

DOCKER_HUB = frozenset({"docker.io", "index.docker.io", "registry-1.docker.io"})
_DOCKER_HUB_KEY = "https://index.docker.io/v1/"
_HELPER_SECONDS = 30


@dataclass(frozen=True, slots=True)
class RegistryLogin:
    username: str
    password: str = field(repr=False)
    identity_token: str = field(default="", repr=False)
    """An OAuth refresh token, which some registries give in place of a password."""


class _AuthEntry(BaseModel):
    auth: str = ""
    username: str = ""
    password: str = ""
    identitytoken: str = ""

    def login(self) -> RegistryLogin | None:
        username, password = self.username, self.password
        if self.auth:
            username, _, password = base64.b64decode(self.auth).decode().partition(":")
        if not (password or self.identitytoken):  # a helper has it
            return None
        return RegistryLogin(username, password, self.identitytoken)


class _DockerConfig(BaseModel):
    auths: dict[str, _AuthEntry] | None = None
    helpers: dict[str, str] | None = Field(default=None, alias="credHelpers")
    store: str | None = Field(default=None, alias="credsStore")


class _HelperAnswer(BaseModel):
    username: str = Field(alias="Username")
    secret: str = Field(alias="Secret")


def config_file() -> Path:
    # Path.home() raises for a user who has no home, as in some containers.
    folder = os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")  # noqa: PTH111
    return Path(folder, "config.json")


def find_login(reference: OciReference) -> RegistryLogin | None:
    """Reads the file each time, since a pull secret may be replaced at any moment."""
    file = config_file()
    server = _DOCKER_HUB_KEY if reference.registry in DOCKER_HUB else reference.registry
    try:
        config = _DockerConfig.model_validate_json(file.read_bytes())
        entries = config.auths or {}
        keys = [key for key in entries if _covers(key, reference)]
        keys.sort(key=lambda key: (len(_split(key)[1]), "*" not in key), reverse=True)
        login = next(filter(None, (entries[key].login() for key in keys)), None)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise BadPlugin(f"cannot read {file}: {error.strerror}") from None
    except ValueError:  # its text may quote a password
        raise BadPlugin(f"{file} is not in the form that `docker login` writes") from None
    if helper := (config.helpers or {}).get(server):
        return _ask_helper(helper, server)
    return login or (_ask_helper(config.store, server) if config.store else None)


def _split(key: str) -> tuple[str, list[str]]:
    """A key's host, and the steps of its path. It may be a URL, with the API's version."""
    host, *path = key.split("://")[-1].rstrip("/").split("/")
    return host, path[1:] if "://" in key and path[:1] in (["v1"], ["v2"]) else path


def _covers(key: str, reference: OciReference) -> bool:
    """As for the kubelet, `*` stands for one label of a host, and a path narrows the entry."""
    host, path = _split(key)
    if reference.repository.split("/")[: len(path)] != path:
        return False
    if host == reference.registry or {host, reference.registry} <= DOCKER_HUB:
        return True
    (pattern, _, port), (name, _, own_port) = host.partition(":"), reference.registry.partition(":")
    patterns, labels = pattern.split("."), name.split(".")
    is_alike = port == own_port and len(patterns) == len(labels) and not host.startswith("[")
    return is_alike and all(map(fnmatchcase, labels, patterns))


def _ask_helper(name: str, server: str) -> RegistryLogin | None:
    program = f"docker-credential-{name}"
    try:
        done = subprocess.run(
            [program, "get"], input=server.encode(), capture_output=True, timeout=_HELPER_SECONDS
        )
        if done.returncode:  # as when it has nothing for this registry
            return None
        answer = _HelperAnswer.model_validate_json(done.stdout)
    except OSError as error:
        raise BadPlugin(f"cannot run {program}, from {config_file()}: {error.strerror}") from None
    except (subprocess.TimeoutExpired, ValidationError):
        raise BadPlugin(f"{program}, from {config_file()}, gave no credentials") from None
    if answer.username == "<token>":
        return RegistryLogin("", "", identity_token=answer.secret)
    return RegistryLogin(answer.username, answer.secret)
