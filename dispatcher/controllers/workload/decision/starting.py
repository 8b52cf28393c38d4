"""Kueue's part on a worker, for the kinds that it does not know: starting a copy on its quota."""

from dispatcher.controllers.workload.decision.plan import (
    ConfirmManager,
    ConfirmWorker,
    Patch,
    Steps,
)
from dispatcher.controllers.workload.decision.state import ManagerJob, Remote
from dispatcher.jobs.adapter import BadJob
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.fields import value_at
from dispatcher.jobs.sizing import size_of
from dispatcher.kube.meta import merged, with_entry
from dispatcher.kube.resources import Json
from dispatcher.kueue import api, names
from dispatcher.kueue.pod_set_info import UnknownFlavor, pod_set_infos
from dispatcher.kueue.status import pods_ready_condition
from dispatcher.kueue.workload import Workload


def prepared(adapter: PodSetsAdapter, copy: Json, remote: Remote) -> Json:
    """A new copy, for the flavors that its mirror got."""
    infos = pod_set_infos(remote.mirror, remote.flavors) if remote.mirror else {}
    copy = adapter.with_pod_set_infos(copy, infos)
    # Pods that inherit this label are queued, and so charged twice. But with a default queue all
    # Pods are, unless Kueue finds the label on an owner that it knows as an external framework.
    if not remote.has_default_queue:
        copy = merged(copy, {"metadata": {"labels": {api.QUEUE_NAME: None}}})
    if adapter.suspend:
        mark = {"metadata": {"annotations": {names.NOT_STARTED: "true"}}}
        copy = merged(adapter.suspend.held(copy), mark)
    return copy


def why_not_prepared(job: ManagerJob, remote: Remote) -> str | None:
    try:
        if remote.mirror and isinstance(job.adapter, PodSetsAdapter):
            pod_set_infos(remote.mirror, remote.flavors)
    except UnknownFlavor as flavor:
        return (
            f"its ResourceFlavor {flavor} cannot be read, and the job's Pods need the flavor's "
            "node labels. Repeat `dispatcher join`"
        )
    return None


def is_as_charged(job: ManagerJob, workload: Workload) -> bool:
    """False if the job was edited since its Workload was made. No worker would notice that."""
    if not isinstance(job.adapter, PodSetsAdapter):
        return True
    try:
        return size_of(job.adapter, job.json).digest == workload.pod_sets_digest
    except BadJob:
        return False


def why_not_sized(job: ManagerJob, workload: Workload) -> str | None:
    """Why the job will not come to match its Workload, unless someone acts."""
    if not isinstance(job.adapter, PodSetsAdapter):
        return None
    if not workload.pod_sets_digest:
        return "another controller made this Workload, but the kind's adapter has podSets"
    try:
        size_of(job.adapter, job.json)
    except BadJob as error:
        return str(error)
    return None


def would_resize(job: ManagerJob, workload: Workload, copy: Json, patch: Json) -> bool:
    """Whether that edit would have the copy run on other quota than it has."""
    if is_as_charged(job, workload):  # a worker's defaults may leave the copy's size unreadable
        return False
    try:
        return size_of(job.adapter, merged(copy, patch)) != size_of(job.adapter, copy)
    except BadJob:
        return True


def confirm_hold(job: ManagerJob) -> Steps:
    """Before a claim, which confirms only the Workload."""
    return (ConfirmManager(),) if job.starts_at_once else ()


def confirm_no_copy(job: ManagerJob, remote: Remote) -> Steps:
    """Before a second create. The first one's copy would end the wait for it, if it were late."""
    return (ConfirmWorker(remote.cluster),) if job.starts_at_once else ()


def start_copy(job: ManagerJob, remote: Remote) -> Steps:
    """For a committed job. Once the claim is confirmed, whoever releases it must see this copy."""
    adapter = job.adapter
    if not (isinstance(adapter, PodSetsAdapter) and adapter.suspend):
        return ()
    for member, copy in remote.pairs(job):
        if adapter.is_suspended(copy):
            patch = value_at(adapter.copy_of(member), adapter.suspend.path)  # the owner's own value
            for step in reversed(adapter.suspend.path):
                patch = {step: patch}
            metadata = patch.setdefault("metadata", {})
            metadata.setdefault("annotations", {})[names.NOT_STARTED] = None
            return ConfirmManager(), Patch(remote.cluster, adapter.resource, copy, patch)
    return ()


def show_pods_ready(job: ManagerJob, remote: Remote) -> Steps:
    """Without this, the worker's Kueue evicts the mirror: by default after 30 minutes."""
    adapter, mirror = job.adapter, remote.mirror
    if not (isinstance(adapter, PodSetsAdapter) and mirror and mirror.pod_sets_digest):
        return ()
    if mirror.has_ready_pods or not any(adapter.pods_ready(c) for _, c in remote.pairs(job)):
        return ()
    ready = pods_ready_condition(mirror, True)
    patch = {"status": {"conditions": with_entry(mirror.status["conditions"], ready, key="type")}}
    return (Patch(remote.cluster, api.WORKLOADS, mirror.json, patch, subresource="status"),)
