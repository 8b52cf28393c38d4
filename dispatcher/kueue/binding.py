"""How a dispatched Pod on the manager is bound to a virtual Node, and how its copy undoes that.

A gated Pod cannot be bound, and an ungated one would be scheduled. So the webhook gives it a
`schedulerName` that no scheduler serves. That holds the original name, and can never change.

A tenant can write that name too. The proof that we bound a Pod is a condition in its status.
"""

from dispatcher.kube.meta import labels_of, true_condition
from dispatcher.kube.resources import Json
from dispatcher.kueue.names import PREFIX, VIRTUAL_NODE

SCHEDULER_PREFIX = f"{PREFIX}/"
BOUND = f"{PREFIX}/Bound"  # a condition, written before the Pod loses its gate

# The first also tells the second from one of the owner's.
_TOLERATIONS: tuple[Json, ...] = (
    {"key": VIRTUAL_NODE, "operator": "Exists"},
    {"operator": "Exists", "effect": "NoExecute"},
)


def is_bindable(pod: Json) -> bool:
    """Whether no scheduler will take it, with or without its gate."""
    return _scheduler_of(pod).startswith(SCHEDULER_PREFIX)


def is_bound(pod: Json) -> bool:
    """Whether we bound it, or have begun to."""
    return true_condition(pod, BOUND) is not None


def bound_condition(job_uid: str) -> Json:
    """The job is the Pod itself, or its StatefulSet or LeaderWorkerSet."""
    return {"type": BOUND, "status": "True", "message": f"job={job_uid}"}


def is_bound_for(pod: Json, job_uid: str) -> bool:
    return bound_condition(job_uid).items() <= (true_condition(pod, BOUND) or {}).items()


def unserved_scheduler(pod: Json) -> str:
    """The `schedulerName` that makes a new Pod bindable."""
    return SCHEDULER_PREFIX + _scheduler_of(pod).removeprefix(SCHEDULER_PREFIX)


def lasting_tolerations(pod: Json) -> list[Json]:
    """Ours go first: taint eviction takes the first that matches, and the defaults expire."""
    return [*_TOLERATIONS, *owners_tolerations(pod)]


def owners_tolerations(pod: Json) -> list[Json]:
    """Without those that binding added."""
    tolerations = list(pod["spec"].get("tolerations") or ())
    if is_bound(pod) and all(each in tolerations for each in _TOLERATIONS):
        for each in _TOLERATIONS:
            tolerations.remove(each)
    return tolerations


def as_unbound(job: Json) -> Json:
    """A Pod without what the webhook and binding put in it. Any other job as it is."""
    if job.get("kind") != "Pod" or not is_bindable(job):
        return job
    spec = {k: v for k, v in job["spec"].items() if k not in ("nodeName", "tolerations")}
    spec["schedulerName"] = _scheduler_of(job).removeprefix(SCHEDULER_PREFIX)
    if tolerations := owners_tolerations(job):
        spec["tolerations"] = tolerations
    metadata = dict(job["metadata"])
    if VIRTUAL_NODE in (labels := labels_of(job)):  # from 1.35 on, a Pod gets its Binding's labels
        metadata["labels"] = {k: v for k, v in labels.items() if k != VIRTUAL_NODE}
    return {**job, "metadata": metadata, "spec": spec}


def _scheduler_of(pod: Json) -> str:
    name: str = pod["spec"].get("schedulerName") or "default-scheduler"
    return name
