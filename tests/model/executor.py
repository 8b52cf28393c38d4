"""Turns actions into requests as the real executor does, but lets the walk decide their fate.

`perform` is a generator: it yields each request, and is sent the answer or thrown the error.
"""

from collections.abc import Callable
from dataclasses import dataclass

from dispatcher.controllers.workload.decision import plan
from dispatcher.controllers.workload.on_worker import Refused, confirm
from dispatcher.kube.errors import AlreadyExists, Forbidden
from tests.model.history import Basis
from tests.model.server import JOB, WORKLOAD, Server
from tests.unit.decision import objects as edit


@dataclass(frozen=True, slots=True)
class Request:
    server: Server
    action: plan.Action
    basis: Basis
    effect: Callable[[], object]

    @property
    def is_write(self):
        return not isinstance(self.action, plan.ConfirmManager | plan.ConfirmWorker)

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
            case _:
                return repr(action)
        return f"{type(action).__name__}({detail})"


class Executor:
    def __init__(self, process, basis):
        self._process = process
        self._basis = basis
        self._situation = basis.situation

    def run(self, steps):
        try:
            for action in steps:
                yield from self._perform(action)
        except Refused as refusal:
            self._process.shun(refusal.cluster, str(refusal))

    def _perform(self, action):
        situation = self._situation
        view = self._process.views[getattr(action, "cluster", "manager")]
        manager = self._process.views["manager"]
        match action:
            case plan.ConfirmManager():
                yield from self._confirm(manager, action, WORKLOAD, situation.workload)
                if situation.job:
                    yield from self._confirm(manager, action, JOB, situation.job)
            case plan.ConfirmWorker(cluster):
                remote = situation.remotes[cluster]
                yield from self._confirm(view, action, WORKLOAD, remote.mirror)
                if remote.copies or situation.job:
                    yield from self._confirm(view, action, JOB, next(iter(remote.copies), None))
            case plan.Create(_, resource, obj):
                yield from self._create(view, action, resource.kind, obj)
            case plan.Patch(_, resource, obj, patch):
                patched = edit.with_spec(obj, **patch["spec"])
                yield from self._update(view, action, resource.kind, patched)
            case plan.Delete(_, resource, obj):
                yield from self._delete(view, action, resource.kind, obj)
            case plan.SetJobStatus(job, status):
                yield from self._update(manager, action, JOB, {**job, "status": status})
            case _:
                yield from self._perform_on_workload(manager, action)

    def _perform_on_workload(self, manager, action):
        match action:
            case plan.Shun(cluster, reason):
                self._process.shun(cluster, reason)
            case plan.PreBind():
                pass
            case _:
                written = applied(action, self._situation.workload.json)
                yield from self._update(manager, action, WORKLOAD, written)
                if isinstance(action, plan.Nominate | plan.SetCheck):
                    self._process.note_message()

    def _request(self, view, action, effect):
        return Request(view.server, action, self._basis, effect)

    def _confirm(self, view, action, kind, seen):
        live = yield self._request(view, action, lambda: view.server.objects[kind])
        confirm(view.cache(kind), seen and seen.json, live if live and view.selects(live) else None)

    def _update(self, view, action, kind, obj):
        written = yield self._request(view, action, lambda: view.server.update(kind, obj))
        view.cache(kind).record(written)

    def _create(self, view, action, kind, obj):
        def create():
            if kind in view.server.refuses:
                raise Forbidden(403, "a webhook says no")
            return view.server.create(kind, obj)

        try:
            view.cache(kind).record((yield self._request(view, action, create)))
        except Forbidden as error:
            raise Refused(action.cluster, str(error)) from None
        except AlreadyExists:
            look = plan.ConfirmWorker(action.cluster)
            existing = yield self._request(view, look, lambda: view.server.objects[kind])
            if existing and not view.selects(existing):
                raise Refused(action.cluster, f"another {kind} has that name") from None
            confirm(view.cache(kind), None, existing)
            raise

    def _delete(self, view, action, kind, obj):
        yield self._request(view, action, lambda: view.server.delete(kind, obj))
        view.cache(kind).record_deletion(obj)


def applied(action, workload):
    """The Workload after one of the dispatcher's writes."""
    match action:
        case plan.Nominate(clusters, message):
            return edit.nominated(workload, *clusters, message=message)
        case plan.SetClaim(claim):
            return edit.with_claim(workload, claim)
        case plan.Commit(cluster, message):
            return edit.committed(workload, cluster, message)
        case plan.SetCheck(state, message):
            return edit.with_check(workload, state, message)
        case plan.Finish(reason, message):
            return edit.finished(workload, reason, message)
    raise NotImplementedError(action)
