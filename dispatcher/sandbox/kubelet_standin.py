"""Stands in for the scheduler and the kubelet: Pods go to Running and then end. Nothing runs.

A Pod's annotations say how long it runs, its exit code, what it logs, and in which clusters it is
unschedulable. They may change while it runs. Only a Pod with a log is bound to a Node.
"""

import math
import socket
import ssl
import sys
from pathlib import Path

import anyio
from aiohttp import web

from dispatcher.kube.cache import Cache
from dispatcher.kube.client import Client
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import (
    annotations_of,
    condition_of,
    is_terminating,
    status_of,
    timestamp,
    uid_of,
    version_of,
)
from dispatcher.kube.resources import NODES, PODS, Json, ObjectKey
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue.names import PREFIX
from dispatcher.sandbox import standins
from dispatcher.sandbox.credentials import serving_context
from dispatcher.sandbox.host import LOOPBACK
from dispatcher.sandbox.manifests import EXIT_CODE, FOREVER, LOG, RUN_SECONDS
from dispatcher.sandbox.resources import BINDINGS, new

NODE = "sandbox"
UNSCHEDULABLE_ON = f"sandbox.{PREFIX}/unschedulable-on"
DEFAULT_RUN_SECONDS = 2.0
_POLL_SECONDS = 0.05
_EXIT_KILLED = 137
_EXIT_BAD_ANNOTATION = 128


class LogServer:
    """Serves `kubectl logs` from a Pod's annotation, on a port for each cluster."""

    def __init__(self, client: Client, pods: Cache, tls: ssl.SSLContext) -> None:
        self._client = client
        self._pods = pods
        self._tls = tls
        self._socket = socket.create_server((LOOPBACK, 0))

    async def run(self) -> None:
        app = web.Application()
        app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", self._serve)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await runner.setup()
        try:
            await web.SockSite(runner, self._socket, ssl_context=self._tls).start()
            await anyio.sleep_forever()
        finally:
            await runner.cleanup()

    async def bind(self, pod: ObjectKey) -> None:
        """Creates the Node too: the API server fetches a log from the Pod's Node."""
        status = {
            "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._socket.getsockname()[1]}},
        }
        node = new(NODES, NODE, status=status)
        for subresource in ("", "status"):
            await self._client.apply(NODES, node, manager=NODE, subresource=subresource)
        binding = new(BINDINGS, pod.name, pod.namespace, target={"kind": "Node", "name": NODE})
        await self._client.create(BINDINGS, binding)

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        key = ObjectKey(request.match_info["namespace"], request.match_info["pod"])
        pod = self._pods.get(key)
        if not pod:
            raise web.HTTPNotFound(text=f"there is no Pod {key}")
        response = web.StreamResponse()
        await response.prepare(request)
        lines = _lines_of(pod)
        sent = max(0, len(lines) - int(request.query.get("tailLines", len(lines))))
        while pod:
            lines = _lines_of(pod)
            await response.write("".join(f"{line}\n" for line in lines[sent:]).encode())
            sent = len(lines)
            if "follow" not in request.query or _has_ended(pod):
                break
            await anyio.sleep(_POLL_SECONDS)
            pod = self._pods.get(key)
        return response


def _lines_of(pod: Json) -> list[str]:
    return annotations_of(pod).get(LOG, "").splitlines()


def _has_ended(pod: Json) -> bool:
    return status_of(pod).get("phase") in ("Succeeded", "Failed")


class Kubelet:
    def __init__(self, cluster: str, client: Client, tls: ssl.SSLContext) -> None:
        self._cluster = cluster
        self._client = client
        pods = Informer(PODS)
        self._pods = pods.cache
        self._queue = WorkQueue("pod", self._reconcile)
        self._started: dict[str, float] = {}  # by UID; `startTime` has only whole seconds
        self._logs = LogServer(client, self._pods, tls)
        self._pods.changed.connect(self._pod_changed)
        self.informers = [pods]
        self.loops = [self._queue.run, self._logs.run]

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        if new:
            self._queue.add(ObjectKey.of(new))
        elif old:
            self._started.pop(uid_of(old), None)

    async def _reconcile(self, key: ObjectKey) -> None:
        pod = self._pods.get(key)
        if not pod or pod["spec"].get("schedulingGates"):
            return  # a gated Pod shows the phase of its copy on a worker
        status = self._next_status(pod)
        if status and status["phase"] == "Running" and _needs_binding(pod):
            await self._logs.bind(key)  # which changes the Pod, and so brings it back here
        elif status:
            patch = {"metadata": {"resourceVersion": version_of(pod)}, "status": status}
            self._pods.record(await self._client.patch(PODS, key, patch, subresource="status"))

    def _next_status(self, pod: Json) -> Json | None:
        phase = status_of(pod).get("phase")
        if phase in ("Succeeded", "Failed"):
            return None
        if is_terminating(pod):
            return _ended(pod, _EXIT_KILLED)
        try:
            seconds, exit_code = script_of(pod)
        except ValueError as error:
            return {**_ended(pod, _EXIT_BAD_ANNOTATION), "message": str(error)}
        if phase != "Running":
            fits = self._cluster not in annotations_of(pod).get(UNSCHEDULABLE_ON, "").split(",")
            return _running(pod) if fits else _unschedulable(pod)
        now = anyio.current_time()
        remaining = self._started.setdefault(uid_of(pod), now) + seconds - now
        if remaining <= 0:
            return _ended(pod, exit_code)
        if remaining < math.inf:
            self._queue.add_after(ObjectKey.of(pod), remaining)
        return None


def script_of(pod: Json) -> tuple[float, int]:
    """For how many seconds the Pod runs, and with what exit code it ends."""
    serves = pod.get("spec", {}).get("restartPolicy") == "Always"
    seconds = annotations_of(pod).get(RUN_SECONDS, FOREVER if serves else str(DEFAULT_RUN_SECONDS))
    exit_code = annotations_of(pod).get(EXIT_CODE, "0")
    if seconds != FOREVER and not seconds.replace(".", "", 1).isdecimal():
        raise ValueError(f"{RUN_SECONDS} must be a number of seconds, or {FOREVER}")
    if not (exit_code.isdecimal() and int(exit_code) < 256):
        raise ValueError(f"{EXIT_CODE} must be a number from 0 to 255")
    # With a grace period, a deleted Pod would wait for a real kubelet to confirm its end.
    if LOG in annotations_of(pod) and pod["spec"].get("terminationGracePeriodSeconds") != 0:
        raise ValueError(f"a Pod with {LOG} needs terminationGracePeriodSeconds: 0")
    return math.inf if seconds == FOREVER else float(seconds), int(exit_code)


def _needs_binding(pod: Json) -> bool:
    return LOG in annotations_of(pod) and not pod["spec"].get("nodeName")


def _unschedulable(pod: Json) -> Json | None:
    if (condition_of(pod, "PodScheduled") or {}).get("reason") == "Unschedulable":
        return None
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable",
        "message": f"0/1 nodes are available: the Pod is annotated {UNSCHEDULABLE_ON}.",
        "lastTransitionTime": timestamp(),
    }
    return {"phase": "Pending", "conditions": [condition]}


def _running(pod: Json) -> Json:
    state = {"running": {"startedAt": timestamp()}}
    return {**_status(pod, "Running", state), "startTime": timestamp()}


def _ended(pod: Json, exit_code: int) -> Json:
    phase, reason = ("Failed", "Error") if exit_code else ("Succeeded", "Completed")
    state = {"terminated": {"exitCode": exit_code, "reason": reason, "finishedAt": timestamp()}}
    return _status(pod, phase, state)


def _status(pod: Json, phase: str, state: Json) -> Json:
    ready = phase == "Running"
    conditions = {"PodScheduled": True, "ContainersReady": ready, "Ready": ready}
    return {
        "phase": phase,
        "conditions": [
            {"type": kind, "status": str(holds), "lastTransitionTime": timestamp()}
            for kind, holds in conditions.items()
        ],
        "containerStatuses": [
            {"name": each["name"], "image": each["image"], "ready": ready, "state": state}
            for each in pod["spec"]["containers"]
        ],
    }


if __name__ == "__main__":
    kubeconfig, certificate, key = map(Path, sys.argv[1:])
    anyio.run(
        standins.serve,
        kubeconfig,
        lambda name, client: Kubelet(name, client, serving_context(certificate, key)),
        backend_options={"use_uvloop": True},
    )
