"""Our own CRDs for Kueue's kinds, for when upstream's are not at hand.

They keep any field, and spell out only what a client can observe: the keys of lists (on which
server-side apply's ownership rests), defaults, and the limits that a dispatcher could run into.
"""

from collections.abc import Mapping, Sequence

from dispatcher.kube.resources import CLUSTER_PROFILES, Json, Resource
from dispatcher.kueue import api
from dispatcher.sandbox.resources import CRDS, new

_TEXT = {"type": "string"}
_FIXED_TEXT = {
    **_TEXT,
    "x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "cannot be changed"}],
}
_MESSAGE = {**_TEXT, "maxLength": 32768}
_CLUSTER_NAME = {**_TEXT, "maxLength": 256}
_CLUSTER_NAMES = {"type": "array", "items": _CLUSTER_NAME, "maxItems": 20}
_ACTIVE = {"Active": ".status.conditions[?(@.type=='Active')].status"}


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
