"""The CNCF's layout for wasm in a registry: a manifest, a config, and the module as one layer."""

import hashlib
from typing import Annotated

import orjson
from pydantic import BaseModel, Field, ValidationError

from dispatcher.kube.resources import Json
from dispatcher.settings.errors import first_problem, spell
from dispatcher.telemetry.text import printable
from dispatcher.wasm.errors import BadPlugin

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
CONFIG_TYPE = "application/vnd.wasm.config.v0+json"
LAYER_TYPE = "application/wasm"

_MANIFEST_BYTES = 256 << 10
_REMEDY = "push the module with `dispatcher plugin push`"


class Descriptor(BaseModel, frozen=True):
    media_type: Annotated[str, Field(alias="mediaType")]
    digest: Annotated[str, Field(pattern="^sha256:[0-9a-f]{64}$")]
    size: Annotated[int, Field(ge=0)]


class _ImageManifest(BaseModel):
    config: Descriptor
    layers: list[Descriptor]


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def verify(what: str, content: bytes, digest: str) -> None:
    if (actual := digest_of(content)) != digest:
        raise BadPlugin(f"its {what} has been altered: its digest is {actual}, not {digest}")


def layer_of(manifest: bytes) -> Descriptor:
    if len(manifest) > _MANIFEST_BYTES:
        raise BadPlugin(f"its manifest is larger than {_MANIFEST_BYTES >> 10} KiB; {_REMEDY}")
    try:
        parsed = _ImageManifest.model_validate_json(manifest)
    except ValidationError as error:
        path, cause = first_problem(error)
        problem = f"{spell(path)} {cause}".strip()
        raise BadPlugin(f"it is not a wasm artifact ({problem}); {_REMEDY}") from None
    types = [each.media_type for each in (parsed.config, *parsed.layers)]
    if types != [CONFIG_TYPE, LAYER_TYPE]:
        found = printable(", ".join(types), 200)
        raise BadPlugin(
            f"it is not a wasm artifact (its config and layers are {found}, not {CONFIG_TYPE} and "
            f"one {LAYER_TYPE}); {_REMEDY}"
        )
    return parsed.layers[0]


def config_for(code: bytes, created: str) -> bytes:
    """The layout has every core module say wasip1, whether or not it uses WASI."""
    platform = {"architecture": "wasm", "os": "wasip1"}
    return orjson.dumps({"created": created, **platform, "layerDigests": [digest_of(code)]})


def manifest_for(config: bytes, code: bytes) -> Json:
    title = {"org.opencontainers.image.title": "plugin.wasm"}  # `oras pull` skips a nameless layer
    return {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": _describe(config, CONFIG_TYPE),
        "layers": [{**_describe(code, LAYER_TYPE), "annotations": title}],
    }


def _describe(content: bytes, media_type: str) -> Json:
    return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}
