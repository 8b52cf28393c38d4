"""The admission webhook: keeps the manager from running a job that is bound for a worker.

Kueue does this only for its own MultiKueue controller, and only while that is switched on. A job
that is held and then not dispatched would run nowhere, so all others are left as they are.
"""

import base64
from collections.abc import Sequence
from typing import NamedTuple

import structlog
from aiohttp import web

from dispatcher.jobs.adapter import AdapterRegistry, JobAdapter
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.kube.client import Scope
from dispatcher.kube.codec import LARGE_BYTES, decode, encode
from dispatcher.kube.errors import KubeError, Unreadable
from dispatcher.kube.flowcontrol import ByteBudget
from dispatcher.kube.meta import annotations_of, controller_of, labels_of, uid_of
from dispatcher.kube.resources import NODES, PODS, Json, ObjectKey
from dispatcher.kube.selectors import Selector
from dispatcher.kueue import api, keys, names
from dispatcher.kueue.binding import is_bindable, unserved_scheduler
from dispatcher.kueue.overhead import zero_overhead
from dispatcher.kueue.podsets import gates_of
from dispatcher.serve.queueing import QueueingReview, RequestDenied
from dispatcher.serve.queues import Destination, QueueLookup, queue_of
from dispatcher.telemetry.logs import traceback
from dispatcher.telemetry.text import printable

log = structlog.get_logger()

MAX_REVIEW_BYTES = 7 << 20  # the API server takes objects of up to 3 MiB, and may send two
_MAX_BYTES_IN_REVIEW = 2 << 20  # decoded, a review takes up to 14 times its size
_MAX_ANCESTORS = 10  # as many as Kueue follows
_TEMPLATE_FIELDS = {("apps/v1", "Deployment"): "template", ("batch/v1", "CronJob"): "jobTemplate"}


class _TemplateOwner(NamedTuple):
    """A Deployment or CronJob. It makes jobs from a template, without its own annotations."""

    json: Json
    template_field: str

    @classmethod
    def of(cls, obj: Json) -> "_TemplateOwner | None":
        field = _TEMPLATE_FIELDS.get((obj["apiVersion"], obj["kind"]))
        return cls(obj, field) if field else None

    @property
    def queue(self) -> str:
        return (labels_of(self.json) | labels_of(self._template)).get(api.QUEUE_NAME, "")

    def problem_since(self, old: Json | None) -> str | None:
        """Only a new problem, so that an object with an old one can be scaled and deleted."""
        before = self._replace(json=old)._missing_from_template() if old else set()
        for key, value in sorted(self._missing_from_template() - before):
            mistake = keys.problem_of(keys.AnnotatedKind.JOB, {"annotations": {key: value}})
            return (
                f"annotation {key} has no effect on a {self.json['kind']} itself. Move it to "
                f"spec.{self.template_field}.metadata.annotations, or repeat it there"
            ) + (f". Correct it too: {mistake}" if mistake else "")
        return None

    @property
    def _template(self) -> Json:
        """A webhook sees an object before it is validated."""
        template = (self.json.get("spec") or {}).get(self.template_field) or {}
        return {"metadata": template.get("metadata") or {}}

    def _missing_from_template(self) -> set[tuple[str, str]]:
        own = annotations_of(self.json).items() - annotations_of(self._template).items()
        return {(key, value) for key, value in own if keys.is_ours(key)}


class Webhook:
    def __init__(
        self, adapters: AdapterRegistry, queues: QueueLookup, *, binds_in: Selector | None = None
    ) -> None:
        """`binds_in` selects the namespaces whose Pods are bound to virtual Nodes, if any are."""
        self._adapters = adapters
        self._queues = queues
        self._binds_in = binds_in
        self._budget = ByteBudget(_MAX_BYTES_IN_REVIEW, exempt=LARGE_BYTES)

    def app(self) -> web.Application:
        app = web.Application(client_max_size=MAX_REVIEW_BYTES)
        app.add_routes([web.post("/mutate", self._serve)])
        return app

    async def _serve(self, http_request: web.Request) -> web.Response:
        body = await http_request.read()
        async with self._budget.reserved(len(body)):
            return await self._answer(body)

    async def _answer(self, body: bytes) -> web.Response:
        try:
            request = decode(body, envelope=2)["request"]
            uid = request["uid"]
        except (ValueError, KeyError, TypeError):
            raise web.HTTPBadRequest(text="the body is not an AdmissionReview\n") from None
        try:
            response = await self._review(request)
        except RequestDenied as refusal:
            response = _deny(str(refusal))
        except Unreadable as error:
            response = _deny(f"the job cannot be dispatched: {error}")
        except KubeError as error:
            response = _deny(f"cannot tell whether the job's queue is dispatched: {error}")
        except Exception as error:  # an adapter's fault affects its own jobs alone
            log.error("Cannot review a job", namespace=request.get("namespace"), **traceback())
            response = _deny(f"cannot prepare the job for dispatch: {error!r}")
        review = {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": {"uid": uid, **response},
        }
        return web.Response(body=encode(review), content_type="application/json")

    async def _review(self, request: Json) -> Json:
        if request.get("operation") not in ("CREATE", "UPDATE"):
            return _allow()
        new, old, namespace = request["object"], request.get("oldObject"), request["namespace"]
        if (new["apiVersion"], new["kind"]) == (api.WORKLOADS.api_version, api.WORKLOADS.kind):
            return await self._review_workload(namespace, new)
        if not old and await self._is_gated_stand_in(new):
            return _allow(_patch_to_unqueue(new))
        adapter = self._adapters.find(new["apiVersion"], new["kind"])
        if not adapter:
            if parent := _TemplateOwner.of(new):
                return await self._review_template_owner(namespace, old, parent)
            return _allow(None if old else await self._patch_to_bind(namespace, new))
        if isinstance(adapter, PodSetsAdapter):
            review = QueueingReview(adapter, self._queues, namespace)
            job, warnings = await (review.of_update(old, new) if old else review.of_create(new))
            return _allow(_patch_between(new, job), warnings)
        if old:
            return await self._review_update(adapter, namespace, old, new)
        return await self._review_new_job(adapter, namespace, new)

    async def _review_workload(self, namespace: str, workload: Json) -> Json:
        spec = workload["spec"]
        if "admission" in (workload.get("status") or {}):  # its pod sets cannot change now
            return _allow()
        destination = await self._destination(namespace, spec.get("queueName", ""))
        if not (zero := zero_overhead(spec, destination.ours)):
            return _allow()
        patch = {}
        for number, pod_set in enumerate(spec["podSets"]):
            if pod := pod_set["template"].get("spec"):
                overhead = (pod.get("overhead") or {}) | zero
                patch[f"/spec/podSets/{number}/template/spec/overhead"] = overhead
        return _allow(patch)

    async def _review_template_owner(
        self, namespace: str, old: Json | None, parent: _TemplateOwner
    ) -> Json:
        if problem := parent.problem_since(old):
            destination = await self._destination(namespace, parent.queue)
            if destination.is_ours and await self._queues.serves(namespace):
                return _deny(problem)
        return _allow()

    async def _review_new_job(self, adapter: JobAdapter, namespace: str, job: Json) -> Json:
        destination = await self._destination(namespace, queue_of(job))
        may_be_ours = destination.ours or destination.missing
        if not (may_be_ours and await self._is_dispatchable(adapter, namespace, job)):
            return _allow(await self._patch_to_bind(namespace, job))
        patch = _patch_to_hold(adapter, job)
        if destination.is_ours:
            if problem := destination.problem or adapter.why_not_dispatchable(job):
                return _deny(problem)
            patch |= await self._patch_to_bind(namespace, adapter.held(job))
            return _allow(patch, destination.warnings)
        warning = (
            f"{destination.missing} does not exist yet, so this job cannot go to a worker "
            "cluster. If it should, create the job again once that exists"
        )
        return _allow(warnings=[warning] if patch else [])

    async def _review_update(
        self, adapter: JobAdapter, namespace: str, old: Json, new: Json
    ) -> Json:
        """A job is held for life or never: `managedBy` is immutable, and Pods keep their gates."""
        is_held = not adapter.why_not_held(old, (api.MULTIKUEUE, self._queues.controller_name))
        before, after = queue_of(old), queue_of(new)
        if before != after:
            source = await self._destination(namespace, before)
            target = await self._destination(namespace, after)
            if is_held and source.is_ours and (target.is_local or not after):
                return _deny(
                    f"this job was created for the dispatched queue {before}, and the manager "
                    "cannot run it. Move it to another dispatched queue, or create it again"
                )
            enters = target.is_ours and not (is_held or target.missing) and adapter.held(new) != new
            if enters and await self._is_dispatchable(adapter, namespace, new):
                return _deny(
                    f"queue {after} sends its jobs to worker clusters, and a job can be prepared "
                    f"for that only as it is created. Create it again with the label "
                    f"{api.QUEUE_NAME}: {after}"
                )
        return _allow(_patch_to_hold(adapter, new) if is_held else None)

    async def _patch_to_bind(self, namespace: str, new: Json) -> Json:
        """For a gated Pod. A StatefulSet's gets it here, as a changed template would roll it."""
        is_pod = (new["apiVersion"], new["kind"]) == (PODS.api_version, PODS.kind)
        if not (self._binds_in and is_pod and names.REMOTE_GATE in gates_of(new["spec"])):
            return {}
        if is_bindable(new) or not await self._queues.selects(self._binds_in, namespace):
            return {}
        return {"/spec/schedulerName": unserved_scheduler(new)}

    async def _is_gated_stand_in(self, new: Json) -> bool:
        """Kueue queues the Pod of a kind that it does not know, if there is a default queue.

        A tenant can write the label, so the Node must be one on which nothing runs.
        """
        is_pod = (new["apiVersion"], new["kind"]) == (PODS.api_version, PODS.kind)
        if not (self._binds_in and is_pod and names.STAND_IN in labels_of(new)):
            return False
        if not ((node := new["spec"].get("nodeName")) and gates_of(new["spec"])):
            return False
        scope = Scope(labels=names.VIRTUAL_NODE, fields=f"metadata.name={node}", metadata_only=True)
        virtual = (await self._queues.client.list(NODES, scope)).items
        return any(ObjectKey.of(each).name == node for each in virtual)

    async def _destination(self, namespace: str, queue: str) -> Destination:
        return (
            await self._queues.destination_of(ObjectKey(namespace, queue))
            if queue
            else Destination()
        )

    async def _is_dispatchable(self, adapter: JobAdapter, namespace: str, job: Json) -> bool:
        """Whether we would dispatch it if its queue were ours."""
        return (
            not adapter.is_ignored_by_kueue(job)
            and await self._queues.serves(namespace)
            and not await self._has_queued_ancestor(namespace, job)
        )

    async def _has_queued_ancestor(self, namespace: str, job: Json) -> bool:
        """Kueue admits such a job as a part of that one, and makes no Workload for it."""
        for _ in range(_MAX_ANCESTORS):
            owner = controller_of(job)
            if not (owner and (adapter := self._adapters.find(owner["apiVersion"], owner["kind"]))):
                break
            if isinstance(adapter, PodSetsAdapter):  # Kueue does not know the kind
                break
            parent = await self._queues.client.find(
                adapter.resource, ObjectKey(namespace, owner["name"])
            )
            if not parent or uid_of(parent) != owner["uid"]:
                break
            if queue_of(parent):
                return True
            job = parent
        return False


def _patch_to_hold(adapter: JobAdapter, job: Json) -> Json:
    return _patch_between(job, adapter.held(job))


def _patch_to_unqueue(pod: Json) -> Json:
    labels = {key: value for key, value in labels_of(pod).items() if not key.startswith(api.GROUP)}
    finalizers = [f for f in pod["metadata"].get("finalizers") or () if f != api.POD_FINALIZER]
    return {
        "/metadata/labels": labels,
        "/metadata/finalizers": finalizers,
        "/spec/schedulingGates": [],
    }


def _patch_between(given: Json, wanted: Json) -> Json:
    return {f"/{field}": value for field, value in wanted.items() if value != given.get(field)}


def _allow(values_by_path: Json | None = None, warnings: Sequence[str] = ()) -> Json:
    response: Json = {"allowed": True, "warnings": warnings} if warnings else {"allowed": True}
    if not values_by_path:
        return response
    patch = [{"op": "add", "path": path, "value": value} for path, value in values_by_path.items()]
    return response | {"patchType": "JSONPatch", "patch": base64.b64encode(encode(patch)).decode()}


def _deny(message: str) -> Json:
    return {"allowed": False, "status": {"code": 500, "message": printable(message)}}
