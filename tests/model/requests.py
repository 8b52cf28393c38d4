"""The real executor's client. It hands each request to the walk, which decides its fate.

The executor's coroutine is driven by hand: it yields a `Request`, and is sent the answer or thrown
the error.
"""

from collections.abc import Callable
from dataclasses import dataclass

from dispatcher.controllers.queueing import decision as queueing
from dispatcher.controllers.workload.decision import plan
from dispatcher.kube import client
from dispatcher.kube.errors import Forbidden
from dispatcher.kube.meta import merged
from dispatcher.kueue.names import REPORTING_CONTROLLER
from dispatcher.kueue.status import StatusApply
from tests.model.history import Basis
from tests.model.server import JOB, Server


@dataclass(slots=True)
class Request:
    server: Server
    verb: str
    effect: Callable[[], object]
    action: plan.Action | queueing.Step | None = None
    basis: Basis | None = None
    sent_at: float = 0
    has_rival: bool = False
    """Whether two leaders ran when it was sent. These four are added by the queue that sends it."""

    def __await__(self):
        return (yield self)

    @property
    def is_write(self):
        return self.verb != "get"

    @property
    def creates_a_copy(self):
        return isinstance(self.action, plan.Create) and self.action.resource.kind == JOB

    def __str__(self):
        action = self.action
        match action:
            case plan.Create() | plan.Delete() | plan.Patch():
                detail = f"{action.resource.kind} on {action.cluster}"
            case plan.ConfirmManager() | plan.ConfirmWorker() | plan.Commit():
                detail = getattr(action, "cluster", "")
            case plan.SetJobStatus():
                detail = action.status
            case queueing.CreateWorkload() | queueing.PatchWorkload() | queueing.DeleteWorkload():
                detail = ""
            case StatusApply(body={"status": {"conditions": conditions}}):
                detail = " ".join(f"{each['type']}={each['status']}" for each in conditions)
            case _:
                return repr(action)
        return f"{self.verb} for {type(action).__name__}({detail})"


class Client:
    patch_unchanged = client.Client.patch_unchanged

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

    def replace_status(self, resource, obj, status):
        server = self._server
        return self._request(
            "update", lambda: server.replace_status(obj, status, REPORTING_CONTROLLER)
        )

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
