"""The admission webhook: keeps the manager from running a job that is bound for a worker.

Kueue does this only for its own MultiKueue controller, and only while that is switched on.
"""

import base64

import orjson
import structlog
from aiohttp import web

from dispatcher.jobs.registry import Registry
from dispatcher.kube.errors import KubeError
from dispatcher.kube.meta import labels_of
from dispatcher.kube.resources import Json, Key
from dispatcher.kueue.api import QUEUE_NAME
from dispatcher.serve.queues import PartlyDispatched, Queues
from dispatcher.telemetry.logs import traceback

log = structlog.get_logger()

MAX_REVIEW_BYTES = 7 << 20  # the API server takes objects of up to 3 MiB, and may send two


class Webhook:
    def __init__(self, adapters: Registry, queues: Queues) -> None:
        self._adapters = adapters
        self._queues = queues

    def app(self) -> web.Application:
        app = web.Application(client_max_size=MAX_REVIEW_BYTES)
        app.add_routes([web.post("/mutate", self._serve)])
        return app

    async def _serve(self, http_request: web.Request) -> web.Response:
        try:
            request = orjson.loads(await http_request.read())["request"]
            uid = request["uid"]
        except (orjson.JSONDecodeError, KeyError, TypeError):
            raise web.HTTPBadRequest(text="the body is not an AdmissionReview\n") from None
        try:
            response = _allow(await self._patch_for(request))
        except PartlyDispatched as error:
            response = _deny(str(error))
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
        return web.Response(body=orjson.dumps(review), content_type="application/json")

    async def _patch_for(self, request: Json) -> list[Json]:
        if request.get("operation") not in ("CREATE", "UPDATE"):
            return []
        job, old = request["object"], request.get("oldObject")
        adapter = self._adapters.find(job["apiVersion"], job["kind"])
        if not adapter:
            return []
        if old:  # whatever its queue is now, it may be running: on a worker if held, else here
            is_ours = adapter.held(old) == old
        else:
            queue = Key(request["namespace"], labels_of(job).get(QUEUE_NAME, ""))
            is_ours = bool(queue.name) and await self._queues.leads_to_us(queue)
        if not is_ours:
            return []
        changed = {field: v for field, v in adapter.held(job).items() if v != job.get(field)}
        return [{"op": "add", "path": f"/{field}", "value": v} for field, v in changed.items()]


def _allow(patch: list[Json]) -> Json:
    if not patch:
        return {"allowed": True}
    encoded = base64.b64encode(orjson.dumps(patch)).decode()
    return {"allowed": True, "patchType": "JSONPatch", "patch": encoded}


def _deny(message: str) -> Json:
    return {"allowed": False, "status": {"code": 500, "message": message}}
