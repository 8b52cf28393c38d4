"""An elastic job that an autoscaler resizes on its worker (Kueue's KEP-13243).

The size goes from the worker to the manager, as annotations on the job, and never the other way.
The manager's Kueue answers with a smaller Workload or a new slice, as it would to an edit. New Pods
stay gated on the worker until that slice's mirror is admitted, so none runs without quota.
"""

from dispatcher.controllers.workload.decision.plan import AnnotateJob, Steps
from dispatcher.controllers.workload.decision.state import ManagerJob, ObservedState, Remote
from dispatcher.kueue.workload import Workload


def charge_size(job: ManagerJob, remote: Remote) -> Steps:
    """Not for a suspended job: Kueue drops the annotations, to start it again as it was written."""
    adapter, target = job.adapter, remote.scale_target
    if not (adapter.autoscaler and target) or adapter.is_suspended(job.json):
        return ()
    if adapter.why_not_dispatchable(job.json):  # an older Kueue would write its own back
        return ()
    annotations = adapter.autoscaler.annotations_to_charge(job.json, target)
    return (AnnotateJob(job.json, annotations),) if annotations else ()


def runs_beyond_quota(workload: Workload, job: ManagerJob, remote: Remote) -> bool:
    """Whether the Workload has shrunk and the target has not, as after an edit on the manager.

    A smaller mirror would stop no Pod, and only hide that they run.
    """
    autoscaler, target, mirror = job.adapter.autoscaler, remote.scale_target, remote.mirror
    if not (autoscaler and target and mirror):
        return False
    charged, ungated, wanted = workload.counts, mirror.counts, autoscaler.counts(target)
    return any(n < min(ungated.get(name, 0), wanted.get(name, 0)) for name, n in charged.items())


def why_not_charged(
    observed: ObservedState, workload: Workload, job: ManagerJob, remote: Remote
) -> str | None:
    """For when there is nothing left to write. A slice that waits for quota says so itself."""
    autoscaler, target = job.adapter.autoscaler, remote.scale_target
    if not (autoscaler and workload.is_admitted):
        return None
    if remote.scale_target_outage:
        return f"its size cannot be read: {remote.scale_target_outage.message}"
    if not target or any(not each.finish for each in observed.siblings):
        return None
    charged, wanted = workload.counts, autoscaler.counts(target)
    sizes = [f"{n} pods in {name}" for name, n in wanted.items() if charged.get(name, n) != n]
    if not sizes:
        return None
    cause = job.adapter.why_not_dispatchable(job.json) or (
        "Check that it is v0.20 or later, with the feature gate MultiKueueRayInTreeAutoscaling"
    )
    return (
        f"its autoscaler wants {', '.join(sizes)}, which the manager's Kueue has not charged, so "
        f"no more can start. {cause}"
    )
