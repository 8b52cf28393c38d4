"""Kueue's admission webhooks, which need no cluster's state.

Mutations keep a queued job from running before it is admitted. Each edits its object in place.
Validation refuses the writes to a Workload that Kueue's webhook or its CRD's rules refuse.
The same server takes a cluster's new configuration from the sandbox.
"""

import ssl
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from copy import deepcopy
from functools import partial
from typing import TypeAlias

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from dispatcher.kube import codec
from dispatcher.kube.meta import annotations_of, labels_of, status_of
from dispatcher.kube.resources import DEPLOYMENTS, PODS, STATEFUL_SETS, Json, Resource
from dispatcher.kueue import api
from dispatcher.kueue.api import GROUP
from dispatcher.sandbox.host import LOOPBACK
from dispatcher.sandbox.kueue_standin import names, pairing, pods, slices
from dispatcher.sandbox.kueue_standin.configuration import KueueConfiguration
from dispatcher.sandbox.kueue_standin.job_kinds import JOB_KINDS
from dispatcher.sandbox.kueue_standin.kind import JobKind
from dispatcher.sandbox.kueue_standin.names import ELASTIC, REPLACEMENT_FOR
from dispatcher.sandbox.kueue_standin.quota import counts_of, granted_counts_of, reclaimable_of
from dispatcher.sandbox.kueue_standin.serving import SERVING_KINDS, ServingKind
from dispatcher.sandbox.kueue_standin.status import checks_of, has
from dispatcher.sandbox.kueue_standin.templates import add_gates
from dispatcher.sandbox.manifests import PRIORITY_CLASS, SUSPENDING_PARENT
from dispatcher.sandbox.webhooks import path_of

Mutation: TypeAlias = Callable[[Json], None]

_TOPOLOGY_FIELDS = ("topologyAssignment", "delayedTopologyRequest")
_MAX_REVIEW_BYTES = 8 << 20


def _suspend(kind: JobKind, job: Json) -> None:
    if api.QUEUE_NAME in labels_of(job) and not kind.is_child(job):
        job |= kind.with_suspension(job, True)
    if slices.is_elastic(job):
        for role in kind.roles(job):
            add_gates(role.template, names.ELASTIC)


def _gate(pod: Json) -> None:
    if SUSPENDING_PARENT not in annotations_of(pod):
        belongs_to_job = any(pairing.controller_of(pod, kind.resource) for kind in JOB_KINDS)
        if belongs_to_job or api.QUEUE_NAME not in labels_of(pod):
            return
        pod |= pairing.with_metadata(pod, labels={names.MANAGED: "true"})
        if names.MANAGED not in (finalizers := pod["metadata"].setdefault("finalizers", [])):
            finalizers.append(names.MANAGED)
    add_gates(pod, names.ADMISSION_GATE, names.TOPOLOGY_GATE)
    pod |= pairing.with_metadata(pod, annotations={names.ROLE: pods.role_of(pod)})


def _mark_deployment(deployment: Json) -> None:
    labels = {names.MANAGED: "true", **_queueing_labels_of(deployment)}
    _mark(deployment, [deployment["spec"]["template"]], labels=labels)


def _mark_serving(kind: ServingKind, parent: Json) -> None:
    templates = [role.template for role in kind.roles(parent)]
    if kind.resource == STATEFUL_SETS:  # its Pods get their labels once they exist
        _mark(parent, templates)
    else:
        _mark(parent, templates, labels=_queueing_labels_of(parent))


def _mark(parent: Json, templates: Iterable[Json], **additions: dict[str, str]) -> None:
    """Tells the Pod webhook to gate what is made from these templates."""
    if api.QUEUE_NAME in labels_of(parent):
        mark = {SUSPENDING_PARENT: parent["kind"].lower()}
        for template in templates:
            template |= pairing.with_metadata(template, annotations=mark, **additions)


def _queueing_labels_of(parent: Json) -> dict[str, str]:
    return {
        k: value for k, value in labels_of(parent).items() if k in (api.QUEUE_NAME, PRIORITY_CLASS)
    }


MUTATIONS: dict[Resource, Mutation] = {
    PODS: _gate,
    DEPLOYMENTS: _mark_deployment,
    **{kind.resource: partial(_suspend, kind) for kind in JOB_KINDS},
    **{kind.resource: partial(_mark_serving, kind) for kind in SERVING_KINDS},
}


def validation_errors(old: Json | None, new: Json) -> Iterator[str]:
    """Each begins with the path of the field at fault."""
    status = status_of(new)
    if status.get("clusterName") and status.get("nominatedClusterNames"):
        yield "status.clusterName: cannot be set together with nominatedClusterNames"
    if has(new, "QuotaReserved") and not status.get("admission"):
        yield "status.admission: is required while QuotaReserved is true"
    if old:
        yield from _validate_cluster_name(old, new)
        yield from _validate_admission(old, new)
        if has(old, "QuotaReserved"):
            yield from _validate_spec_under_quota(old, new)
        if has(old, "QuotaReserved") and has(new, "QuotaReserved"):
            yield from _validate_reclaimable_pods(old, new)


def _validate_cluster_name(old: Json, new: Json) -> Iterator[str]:
    before, after = status_of(old).get("clusterName"), status_of(new).get("clusterName")
    if not after or after == before:
        return
    nominated = after in status_of(old).get("nominatedClusterNames", ())
    if before:
        yield "status.clusterName: can be removed, but not changed"
    elif not nominated and REPLACEMENT_FOR not in annotations_of(new):
        yield "status.clusterName: must be among the stored nominatedClusterNames"


def _validate_admission(old: Json, new: Json) -> Iterator[str]:
    before, after = status_of(old).get("admission"), status_of(new).get("admission")
    if before and after and _without_topology(before) != _without_topology(after):
        yield "status.admission: cannot be changed, except for its topology"
    ready = {check["name"]: check.get("podSetUpdates") for check in checks_of(old, "Ready")}
    for check in checks_of(new, "Ready"):
        if check["name"] in ready and ready[check["name"]] != check.get("podSetUpdates"):
            yield "status.admissionChecks: podSetUpdates cannot be changed while Ready"


def _validate_spec_under_quota(old: Json, new: Json) -> Iterator[str]:
    before, after = old["spec"], new["spec"]
    if not _same_or_smaller(before["podSets"], after["podSets"]):
        yield "spec.podSets: under quota, only their counts can be lowered"
    if _fixed_part_of_priority(before) != _fixed_part_of_priority(after):
        yield "spec.priorityClassRef: under quota, only a WorkloadPriorityClass's name can change"
    if has(new, "QuotaReserved") and before.get("queueName") != after.get("queueName"):
        yield "spec.queueName: cannot be changed under quota"
    limit = "maximumExecutionTimeSeconds"
    if has(old, "Admitted") and has(new, "Admitted") and before.get(limit) != after.get(limit):
        yield f"spec.{limit}: cannot be changed while admitted"


def _validate_reclaimable_pods(old: Json, new: Json) -> Iterator[str]:
    sizes, granted = counts_of(new["spec"]["podSets"]), granted_counts_of(new)
    is_elastic = annotations_of(new).get(ELASTIC) == "true"
    for name, before in reclaimable_of(old).items():
        scaled_down = is_elastic and granted[name] > sizes[name]
        if reclaimable_of(new).get(name, 0) < before and not scaled_down:
            yield f"status.reclaimablePods[{name}]: cannot be less than {before} under quota"


def _without_topology(admission: Json) -> Json:
    assignments = [
        {name: value for name, value in each.items() if name not in _TOPOLOGY_FIELDS}
        for each in admission.get("podSetAssignments", ())
    ]
    return {**admission, "podSetAssignments": assignments}


def _same_or_smaller(before: list[Json], after: list[Json]) -> bool:
    return len(before) == len(after) and all(
        new["count"] <= old["count"] and {**new, "count": old["count"]} == old
        for old, new in zip(before, after, strict=True)
    )


def _fixed_part_of_priority(spec: Json) -> Json:
    reference: Json = spec.get("priorityClassRef") or {}
    return {**reference, "name": ""} if reference.get("group") == GROUP else reference


@asynccontextmanager
async def serving(
    port: int, tls: ssl.SSLContext, configure: Callable[[str, KueueConfiguration], None]
) -> AsyncIterator[None]:
    """`configure` is given a cluster's name."""

    async def put_configuration(request: web.Request) -> web.Response:
        try:
            configuration = KueueConfiguration.model_validate(await request.json())
        except ValidationError as error:
            return web.Response(status=400, text=str(error))
        configure(request.match_info["cluster"], configuration)
        return web.Response()

    app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
    app.router.add_put("/configuration/{cluster}", put_configuration)
    app.router.add_post(path_of("validate", api.WORKLOADS), _review_handler(_validate))
    for resource, mutation in MUTATIONS.items():
        app.router.add_post(
            path_of("mutate", resource), _review_handler(partial(_mutate, mutation))
        )
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()


def _review_handler(decide: Callable[[Json], Json]) -> Handler:
    async def handle(http_request: web.Request) -> web.Response:
        review = codec.decode(await http_request.read(), envelope=2)
        request = review.pop("request")
        review["response"] = {"uid": request["uid"], **decide(request)}
        return web.Response(body=orjson.dumps(review), content_type="application/json")

    return handle


def _validate(request: Json) -> Json:
    if problems := "; ".join(validation_errors(request.get("oldObject"), request["object"])):
        return {"allowed": False, "status": {"code": 403, "message": problems}}
    return {"allowed": True}


def _mutate(mutation: Mutation, request: Json) -> Json:
    old = request["object"]
    new = deepcopy(old)
    mutation(new)
    if new == old:
        return {"allowed": True}
    encoded = b64encode(codec.encode([*json_patch(old, new)])).decode()
    return {"allowed": True, "patchType": "JSONPatch", "patch": encoded}


def json_patch(old: object, new: object, path: str = "") -> Iterator[Json]:
    """Names only what differs, so that a value which could not be read is never written back."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            child = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in new:
                yield {"op": "remove", "path": child}
            elif key not in old:
                yield {"op": "add", "path": child, "value": new[key]}
            else:
                yield from json_patch(old[key], new[key], child)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from json_patch(before, after, f"{path}/{index}")
    elif old != new:
        yield {"op": "replace", "path": path, "value": new}
