"""The real executor's client. It hands each request to the walk, which decides its fate.

The executor's coroutine is driven by hand: it yields a `Request`, and is sent the answer or thrown
the error.
"""

from collections.abc import Callable
from dataclasses import dataclass

from dispatcher.controllers.workload.decision import plan
from dispatcher.kube.client import Client
from dispatcher.kube.errors import Forbidden
from dispatcher.kube.meta import merged
from tests.model.history import Basis
from tests.model.server import JOB, Server


@dataclass(slots=True)
class Request:
    server: Server
    verb: str
    effect: Callable[[], object]
    action: plan.Action | None = None
    basis: Basis | None = None
    """These two are added by the queue that runs the plan."""

    def __await__(self):
        return (yield self)

    @property
    def is_write(self):
        return self.verb != "get"

    @property
    def creates_a_copy(self):
        return self.verb == "create" and self.action.resource.kind == JOB

    def __str__(self):
        action = self.action
        match action:
            case plan.Create() | plan.Delete() | plan.Patch():
                detail = f"{action.resource.kind} on {action.cluster}"
            case plan.ConfirmManager() | plan.ConfirmWorker() | plan.Commit():
                detail = getattr(action, "cluster", "")
            case plan.SetJobStatus():
                detail = action.status
            case _:
                return repr(action)
        return f"{self.verb} for {type(action).__name__}({detail})"


class Client:
    def __init__(self, server):
        self._server = server

    def find(self, resource, key):
        return self._request("get", lambda: self._server.objects[resource.kind])

    def create(self, resource, obj, *, strict=False):
        def create():
            if resource.kind in self._server.refuses:
                raise Forbidden(403, "a webhook says no")
            return self._server.create(resource.kind, obj)

        return self._request("create", create)

    def patch(self, resource, key, patch, *, subresource=""):
        return self._update(resource, lambda current: merged(current, patch))

    patch_unchanged = Client.patch_unchanged

    def replace_status(self, resource, obj, status):
        return self._update(resource, lambda _: {**obj, "status": status})

    def apply(self, resource, body, *, manager, subresource):
        return self._request("update", lambda: self._server.apply_status(body, manager))

    def delete(self, resource, obj, *, if_unchanged=False, foreground=False):
        def delete():
            self._server.delete(resource.kind, obj, if_unchanged=if_unchanged)
            return self._server.objects[resource.kind]

        return self._request("delete", delete)

    async def verify(self):
        """A client stays with the server that it was made for."""

    def _update(self, resource, change):
        server, kind = self._server, resource.kind
        return self._request("update", lambda: server.update(kind, change(server.existing(kind))))

    def _request(self, verb, effect):
        return Request(self._server, verb, effect)
