"""A wasm plugin's `args`, spelled as in kube-scheduler-wasm-extension where it has them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, NamedTuple, Self
from urllib.parse import urlsplit

import orjson
from pydantic import (
    Field,
    StrictBool,
    ValidationError,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from dispatcher.settings.errors import ConfigurationError, first_problem, spell
from dispatcher.settings.section import Section
from dispatcher.settings.values import Integer

OCI = "oci://"
_SCHEMES = ("builtin://", "file://", "http://", "https://", OCI)
# Args with any of these are a wasm plugin's, so a misspelled guestURL gets a clear error.
WASM_KEYS = frozenset({"guesturl", "guestpath", "guestconfig"})

# The grammar of the OCI distribution specification.
_HOST = r"[a-zA-Z0-9-]+(?:\.[a-zA-Z0-9-]+)*|\[[0-9a-fA-F:]+\]"
_COMPONENT = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"((?:{_HOST})(?::[0-9]{{1,5}})?)/({_COMPONENT}(?:/{_COMPONENT})*)"
    r"(?::(\w[\w.-]{0,127}))?(?:@(sha256:[0-9a-f]{64}))?",
    re.ASCII,
)


class OciReference(NamedTuple):
    registry: str
    repository: str
    tag: str
    digest: str
    """The manifest's, or empty. It wins over the tag."""

    @classmethod
    def parse(cls, url: str) -> Self:
        if not (match := _REFERENCE.fullmatch(url.removeprefix(OCI))):
            raise ValueError(
                f"must be {OCI}REGISTRY/NAME:TAG or {OCI}REGISTRY/NAME@sha256:DIGEST, with the "
                "name in lower case and no password"
            )
        registry, repository, tag, digest = match.groups("")
        if registry != "localhost" and {".", ":"}.isdisjoint(registry):
            raise ValueError(f"must start with a registry, such as {OCI}registry.example.com/")
        urlsplit(f"//{registry}").port  # noqa: B018 - it checks the address and the port's range
        return cls(registry, repository, tag or ("" if digest else "latest"), digest)

    def __str__(self) -> str:
        tag, digest = self.tag and f":{self.tag}", self.digest and f"@{self.digest}"
        return f"{OCI}{self.registry}/{self.repository}{tag}{digest}"


class WasmArgs(Section):
    """`failurePolicy` is not here, because the framework takes it out for every sort of plugin."""

    guest_url: str = Field(default="", alias="guestURL")
    """Where the module is: oci://, https://, http://, file:// or builtin://."""
    guest_path: str = ""
    """The module's file, in place of guestURL."""
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")] | None = None
    """The module's SHA-256. Any other module is refused."""
    plain_http: StrictBool = Field(default=False, alias="plainHTTP")
    """Whether an oci:// registry is reached without TLS."""
    guest_config: Annotated[str, WithJsonSchema({"type": ["string", "object"]})] = ""
    """Passed to the guest as it is if it is a string, and otherwise as JSON."""
    log_severity: Annotated[Integer, Field(ge=0, le=3)] = 0
    """The least to log: 0 info, 1 warning, 2 error or 3 fatal."""
    pre_filter_before_each_score: StrictBool = False
    """Whether a kube-scheduler guest's prefilter is called again before each score."""

    @staticmethod
    def recognises(args: Mapping[str, object]) -> bool:
        return not WASM_KEYS.isdisjoint(map(str.lower, args))

    @classmethod
    def parse(cls, args: Mapping[str, object]) -> Self:
        try:
            return cls.model_validate(dict(args))
        except ValidationError as error:
            path, cause = first_problem(error)
            raise ConfigurationError(f"{spell(('args', *path))}: {cause}") from None

    @property
    def url(self) -> str:
        return self.guest_url or f"file://{Path(self.guest_path)}"

    @property
    def reference(self) -> OciReference | None:
        return OciReference.parse(self.guest_url) if self.guest_url.startswith(OCI) else None

    @property
    def is_remote(self) -> bool:
        return self.guest_url.startswith(("http", OCI))

    @property
    def is_pinned(self) -> bool:
        """Whether only one module can ever match."""
        return bool(self.sha256 or (self.reference and self.reference.digest))

    @field_validator("guest_config", mode="before")
    @classmethod
    def _as_text(cls, config: object) -> object:
        if isinstance(config, dict):
            try:
                return orjson.dumps(config).decode()
            except orjson.JSONEncodeError as error:
                raise ValueError(f"cannot be written as JSON: {error}") from None
        if not isinstance(config, str):
            raise ValueError("must be a string or a mapping")
        try:
            config.encode()
        except UnicodeEncodeError:  # a command line may hold any bytes
            raise ValueError("must be UTF-8") from None
        return config

    @field_validator("guest_url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        if url and not url.startswith(_SCHEMES):
            raise ValueError(f"must start with one of {', '.join(_SCHEMES)}")
        if url.startswith("http") and not urlsplit(url).hostname:
            raise ValueError("names no host")
        if url.startswith(OCI):
            OciReference.parse(url)
        return url

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if bool(self.guest_url) == bool(self.guest_path):
            raise ValueError("must have exactly one of guestURL and guestPath")
        if self.plain_http and not self.reference:
            raise ValueError(f"plainHTTP is only for a guestURL that starts with {OCI}")
        return self
