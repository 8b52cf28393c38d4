"""Chooses and installs the CRDs of a sandbox's clusters.

Where upstream's CRDs are not available, Kueue's kinds get loose ones of our own. These keep any
field, and define only what a client can observe: the keys of lists (which server-side apply needs
to track ownership), defaults, and the limits that a dispatcher could run into.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import anyio
import yaml

from dispatcher.kube.client import Client
from dispatcher.kube.resources import CLUSTER_PROFILES, Json, Resource
from dispatcher.kueue import api
from dispatcher.kueue.api import WORKLOADS
from dispatcher.sandbox.host import START_TIMEOUT_SECONDS, SandboxError
from dispatcher.sandbox.resources import CRDS, new

_FAST_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_TEXT = {"type": "string"}
_FIXED_TEXT = {
    **_TEXT,
    "x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "cannot be changed"}],
}
_MESSAGE = {**_TEXT, "maxLength": 32768}
_CLUSTER_NAME = {**_TEXT, "maxLength": 256}
_CLUSTER_NAMES = {"type": "array", "items": _CLUSTER_NAME, "maxItems": 20}
_ACTIVE = {"Active": ".status.conditions[?(@.type=='Active')].status"}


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


def loose_crds() -> list[Json]:
    stop_policy = {**_TEXT, "default": "None"}
    kubeconfig = _object("location", locationType={**_TEXT, "default": "Secret"})
    return [
        _crd(
            api.WORKLOADS,
            _workload_spec(),
            _workload_status(),
            namespaced=True,
            columns={
                "Queue": ".spec.queueName",
                "Admitted": ".status.conditions[?(@.type=='Admitted')].status",
                "Finished": ".status.conditions[?(@.type=='Finished')].status",
                "Cluster": ".status.clusterName",
            },
        ),
        _crd(
            api.LOCAL_QUEUES,
            _object(clusterQueue=_FIXED_TEXT, stopPolicy=stop_policy),
            _status(),
            namespaced=True,
            columns={"ClusterQueue": ".spec.clusterQueue", **_ACTIVE},
        ),
        _crd(
            api.CLUSTER_QUEUES,
            _object(
                queueingStrategy={**_TEXT, "default": "BestEffortFIFO"}, stopPolicy=stop_policy
            ),
            _status(),
            columns=_ACTIVE,
        ),
        _crd(api.ADMISSION_CHECKS, _object(controllerName=_FIXED_TEXT), _status(), columns=_ACTIVE),
        _crd(
            api.MULTIKUEUE_CLUSTERS,
            _object(clusterSource=_object(kubeConfig=kubeconfig)),
            _status(),
            columns=_ACTIVE,
        ),
        _crd(
            api.MULTIKUEUE_CONFIGS,
            _object(
                "clusters",
                clusters={**_CLUSTER_NAMES, "minItems": 1},
                quotaManagement={**_TEXT, "enum": ["Manual", "Automated"]},
            ),
        ),
        _crd(api.RESOURCE_FLAVORS, _object()),
        _crd(api.COHORTS, _object(), _object()),
        _crd(api.WORKLOAD_PRIORITY_CLASSES, _object()),
        _crd(CLUSTER_PROFILES, _object(), _status(), namespaced=True),
    ]


def _workload_spec() -> Json:
    pod_set = _object(
        "template", name={**_TEXT, "default": "main"}, count={"type": "integer", "default": 1}
    )
    return _object(
        active={"type": "boolean", "default": True},
        podSets=_list_by(["name"], pod_set, most=18),
        preemptionGates=_list_by_name(),
    )


def _workload_status() -> Json:
    state = {**_TEXT, "enum": ["Pending", "Ready", "Retry", "Rejected"]}
    check = _object("name", "state", "message", "lastTransitionTime", state=state, message=_MESSAGE)
    eviction = _object("reason", "underlyingCause")
    position = {**_TEXT, "enum": ["Closed", "Open"]}
    gate = _object("name", "position", "lastTransitionTime", position=position)
    return _status(
        admission=_object("clusterQueue", podSetAssignments=_list_by_name()),
        admissionChecks=_list_by(["name"], check, most=8),
        clusterName=_CLUSTER_NAME,
        nominatedClusterNames=_CLUSTER_NAMES,
        schedulingStats=_object(evictions=_list_by(["reason", "underlyingCause"], eviction)),
        preemptionGates=_list_by(["name"], gate, most=8),
        reclaimablePods=_list_by_name(),
        resourceRequests=_list_by_name(),
        unhealthyNodes=_list_by_name(),
    )


def _status(**properties: Json) -> Json:
    reason = {**_TEXT, "pattern": r"^[A-Za-z]([\w,:]*\w)?$"}
    required = ("type", "status", "reason", "message", "lastTransitionTime")
    condition = _object(*required, reason=reason, message=_MESSAGE)
    return _object(conditions=_list_by(["type"], condition, most=16), **properties)


def _object(*required: str, **properties: Json) -> Json:
    return {
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": True,
        "required": list(required),
        "properties": properties,
    }


def _list_by(keys: Sequence[str], item: Json, *, most: int = 256) -> Json:
    return {
        "type": "array",
        "maxItems": most,
        "items": {**item, "properties": dict.fromkeys(keys, _TEXT) | item["properties"]},
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": list(keys),
    }


def _list_by_name() -> Json:
    return _list_by(["name"], _object("name"))


def _crd(
    resource: Resource,
    spec: Json,
    status: Json | None = None,
    *,
    namespaced: bool = False,
    columns: Mapping[str, str] | None = None,
) -> Json:
    schema = _object(spec=spec, status=status) if status else _object(spec=spec)
    version = {
        "name": resource.version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": {"status": {}} if status else {},
        "additionalPrinterColumns": [
            {"name": name, "type": "string", "jsonPath": path}
            for name, path in (columns or {}).items()
        ],
    }
    definition = {
        "group": resource.group,
        "names": {"kind": resource.kind, "plural": resource.plural},
        "scope": "Namespaced" if namespaced else "Cluster",
        "versions": [version],
    }
    return new(CRDS, str(resource), spec=definition)
