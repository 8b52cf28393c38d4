"""A wasm plugin's `args`, spelled as in kube-scheduler-wasm-extension where it has them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

import orjson
from pydantic import Field, StrictBool, ValidationError, field_validator, model_validator

from dispatcher.settings.section import Section
from dispatcher.settings.values import Integer
from dispatcher.wasm.errors import BadPlugin
from dispatcher.wasm.sources import SCHEMES


class WasmArgs(Section):
    """`failurePolicy` is not here, because the framework takes it out for every sort of plugin."""

    guest_url: str = Field(default="", alias="guestURL")
    guest_path: str = ""
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")] | None = None
    guest_config: str = ""
    log_severity: Annotated[Integer, Field(ge=0, le=3)] = 0
    pre_filter_before_each_score: StrictBool = False

    @classmethod
    def parse(cls, args: Mapping[str, object]) -> Self:
        try:
            return cls.model_validate(dict(args))
        except ValidationError as error:
            first = error.errors()[0]
            key = first["loc"][0] if first["loc"] else first.get("ctx", {}).get("key")
            problem = first["msg"].removeprefix("Value error, ")
            raise BadPlugin(f"args.{key}: {problem}" if key else problem) from None

    @property
    def url(self) -> str:
        return self.guest_url or f"file://{Path(self.guest_path)}"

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
    def _check_scheme(cls, url: str) -> str:
        schemes = tuple(f"{scheme}://" for scheme in SCHEMES)
        if url and not url.startswith(schemes):
            raise ValueError(f"must start with one of {', '.join(schemes)}")
        if url.startswith("http") and not urlsplit(url).hostname:
            raise ValueError("names no host")
        return url

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        if bool(self.guest_url) == bool(self.guest_path):
            raise ValueError("args must have exactly one of guestURL and guestPath")
        return self
