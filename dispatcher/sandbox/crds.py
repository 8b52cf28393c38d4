"""Chooses and installs the CRDs of a sandbox's clusters."""

from collections.abc import Sequence
from pathlib import Path

import anyio
import yaml

from dispatcher.kube.client import Client
from dispatcher.kube.resources import Json, Resource
from dispatcher.kueue.api import WORKLOADS
from dispatcher.sandbox.errors import SandboxError
from dispatcher.sandbox.host import START_TIMEOUT_SECONDS
from dispatcher.sandbox.loose_crds import loose_crds
from dispatcher.sandbox.resources import CRDS

_FAST_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def choose(upstream: Path | None) -> list[Json]:
    """Those in the folder, if there is one, and loose ones for the kinds that it lacks."""
    found = {crd["metadata"]["name"]: crd for crd in read(upstream)} if upstream else {}
    workloads = found.get(str(WORKLOADS))
    if upstream and not (workloads and _resource_of(workloads) == WORKLOADS):
        raise SandboxError(
            f"{upstream} has no CRD that stores {WORKLOADS} as {WORKLOADS.version}; "
            "set KUEUE_CRDS to config/components/crd/bases of Kueue v0.19"
        )
    return [*({crd["metadata"]["name"]: crd for crd in loose_crds()} | found).values()]


def of_jobs(folder: Path) -> list[Json]:
    if not (found := read(folder)):
        raise SandboxError(f"{folder} has no CRDs in files named *.yaml; check JOB_CRDS")
    return found


def read(folder: Path) -> list[Json]:
    """Each with its storage version alone, since the others need a conversion webhook."""
    crds = []
    for path in sorted(folder.glob("*.yaml")):
        try:
            documents = yaml.load_all(path.read_bytes(), _FAST_LOADER)
            crds += [_storage_version_of(each) for each in documents if _is_crd(each)]
        except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError) as error:
            raise SandboxError(f"cannot read CRDs from {path}: {error}") from None
    return crds


async def install(client: Client, crds: Sequence[Json]) -> list[Resource]:
    """Returns what they define, once discovery lists it all."""
    for crd in crds:
        await client.create(CRDS, crd)
    defined = [_resource_of(crd) for crd in crds]
    for resource in defined:
        with anyio.move_on_after(START_TIMEOUT_SECONDS) as waiting:
            while not await client.serves(resource):  # noqa: ASYNC110 - discovery has no watch
                await anyio.sleep(0.05)
        if waiting.cancelled_caught:
            raise SandboxError(f"{client.server} accepted the CRD {resource} but does not serve it")
    return defined


def _is_crd(document: object) -> bool:
    return isinstance(document, dict) and document.get("kind") == CRDS.kind


def _storage_version_of(crd: Json) -> Json:
    [stored] = (version for version in crd["spec"]["versions"] if version["storage"])
    return {**crd, "spec": {**crd["spec"], "versions": [stored], "conversion": None}}


def _resource_of(crd: Json) -> Resource:
    spec = crd["spec"]
    names = spec["names"]
    return Resource(spec["group"], spec["versions"][0]["name"], names["kind"], names["plural"])
