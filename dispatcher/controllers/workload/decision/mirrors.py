"""Reading a mirror's state, keeping it up to date, and giving it its copy."""

from dispatcher.controllers.workload.decision.plan import Create, Patch, Steps
from dispatcher.controllers.workload.decision.situation import Job, Remote, Situation
from dispatcher.kueue.api import WORKLOADS
from dispatcher.kueue.mirroring import copy_of, priority_patch
from dispatcher.kueue.workload import Workload


def why_broken(mirror: Workload) -> str | None:
    """Why the worker will never admit this mirror again, if so."""
    if finish := mirror.finish:
        return f"the mirror was finished as {finish['reason']}: {finish['message']}"
    if not mirror.is_active:
        cause = f": {mirror.eviction['message']}" if mirror.eviction else ""
        return f"the mirror was deactivated{cause}"
    return None


def why_not_running(situation: Situation, remote: Remote) -> str | None:
    """None if this attempt's copy may run on the worker now."""
    mirror = remote.mirror
    if not (mirror and situation.is_current(mirror.json, remote.cluster)):
        return "the mirror was deleted"
    if broken := why_broken(mirror):
        return broken
    if mirror.eviction:
        return f"the job was evicted: {mirror.eviction['message']}"
    if not mirror.is_admitted:
        return "the mirror is not admitted"
    if remote.copy and not situation.is_current(remote.copy.json, remote.cluster):
        return "the job's copy is outdated or being deleted"
    return None


def follow_priority(workload: Workload, remote: Remote) -> Steps:
    mirror = remote.mirror
    patch = priority_patch(workload, mirror) if mirror else None
    return (Patch(remote.cluster, WORKLOADS, mirror.json, patch),) if mirror and patch else ()


def create_copy(situation: Situation, workload: Workload, job: Job, cluster: str) -> Create:
    """Only ever straight after making or confirming the claim: a cached one may be long over."""
    copy = copy_of(job.adapter.copy_of(job.json), workload, cluster, situation.policy.origin)
    return Create(cluster, job.adapter.resource, copy)
