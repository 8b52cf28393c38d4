"""A scripted estimator on loopback, and the Services that lead to it.

Publish one for every worker before a dispatcher with estimators starts: for a cluster without a
Service it would ask DNS, which no test may do.
"""

from contextlib import asynccontextmanager
from functools import partial

import anyio

from dispatcher.estimator import protocol
from dispatcher.estimator.discovery import service_key
from dispatcher.estimator.grpc_setup import grpc
from dispatcher.kube.resources import NAMESPACES, SERVICES
from dispatcher.sandbox.resources import new
from dispatcher.settings.configuration import EstimatorSettings

LOOPBACK = "127.0.0.1"
_METHODS = {"replicas": protocol.REPLICAS, "sets": protocol.SETS}


class ScriptedEstimator:
    """Set its attributes at any time.

    `replicas` and `sets` are each a number, a function of the request, or the name of a status to
    fail with, such as "UNIMPLEMENTED". `failure` is such a name for both.
    """

    def __init__(self, *, replicas=0, sets=0, failure=None, delay=0):
        self.replicas, self.sets = replicas, sets
        self.failure = failure
        self.delay = delay
        self.gate = None
        """An `anyio.Event` for which answers wait."""
        self.requests = []
        self.peers = []
        self.port = None

    @classmethod
    @asynccontextmanager
    async def start(cls, *, credentials=None, **script):
        estimator = cls(**script)
        handlers = {
            method.name: grpc.unary_unary_rpc_method_handler(
                partial(estimator._answer, method_name),
                method.request.FromString,
                method.response.SerializeToString,
            )
            for method_name, method in _METHODS.items()
        }
        server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler(protocol.SERVICE, handlers)]
        )
        if credentials:
            estimator.port = server.add_secure_port(f"{LOOPBACK}:0", credentials)
        else:
            estimator.port = server.add_insecure_port(f"{LOOPBACK}:0")
        await server.start()
        try:
            yield estimator
        finally:
            with anyio.CancelScope(shield=True):
                await server.stop(None)

    async def _answer(self, method_name, request, context):
        self.requests.append(request)
        self.peers.append(context.peer())
        await anyio.sleep(self.delay)
        if self.gate:
            await self.gate.wait()
        answer = self.failure or getattr(self, method_name)
        if callable(answer):
            answer = answer(request)
        if isinstance(answer, str):
            await context.abort(grpc.StatusCode[answer], "as scripted")
        response = _METHODS[method_name].response
        return response(**{response.DESCRIPTOR.fields[0].name: answer})


def external_service(cluster, target_port, **settings):
    """For an estimator on that port of loopback. `settings` are as for `with_estimator`."""
    settings = EstimatorSettings(**settings)
    key = service_key(settings, cluster)
    ports = [{"port": settings.port, "targetPort": target_port}]
    spec = {"type": "ExternalName", "externalName": LOOPBACK, "ports": ports}
    return new(SERVICES, key.name, key.namespace, spec=spec)


async def publish(fleet, worker, target_port, **settings):
    """Puts that Service on the manager, with its namespace. `worker` is such as "worker1"."""
    service = external_service(fleet.workers[worker].name, target_port, **settings)
    await fleet.manager.apply(new(NAMESPACES, service["metadata"]["namespace"]), service)
