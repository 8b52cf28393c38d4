"""The actions that a decision may ask for, and the plan that holds them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from dispatcher.kube.resources import Json, ObjectKey, Resource
from dispatcher.kueue.messages import Interruption
from dispatcher.kueue.placement_record import PlacementRecord
from dispatcher.kueue.records import Claim, PreemptionTurn, Wait
from dispatcher.kueue.workload import CheckState


@dataclass(frozen=True, slots=True)
class ConfirmManager:
    """Reads the Workload and the job afresh, and ends the plan if either has changed."""


@dataclass(frozen=True, slots=True)
class ConfirmWorker:
    """Reads the mirror and then the copies afresh, and ends the plan if any has changed."""

    cluster: str


@dataclass(frozen=True, slots=True)
class Nominate:
    clusters: tuple[str, ...]
    message: str
    wait: Wait | None = None


@dataclass(frozen=True, slots=True)
class PreBind:
    """Runs the PreBind plugins, and ends the plan if one refuses."""

    cluster: str


@dataclass(frozen=True, slots=True)
class SetClaim:
    claim: Claim
    record: PlacementRecord | None = None
    """Why placement chose that worker."""


@dataclass(frozen=True, slots=True)
class GrantTurn:
    """Lets one worker preempt."""

    turn: PreemptionTurn


@dataclass(frozen=True, slots=True)
class Commit:
    """Sets the check to Ready, and names the worker in `clusterName`."""

    cluster: str
    placed_pod_sets: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class SetCheck:
    state: CheckState
    message: str
    note: str = ""
    """The text for our event, where the message has to be MultiKueue's or begin with it."""
    interruption: Interruption | None = None
    wait: Wait | None = None
    """What the message means, if it says what the job waits for."""
    is_unheld: bool = False
    """Whether it rejects a job that would also run on the manager."""


@dataclass(frozen=True, slots=True)
class LiftRejection:
    """Sets the check of a reactivated Workload back to Pending, and queues that again."""


@dataclass(frozen=True, slots=True)
class Evict:
    """Gives the manager's quota back, and keeps the Workload out of its queue for a while."""

    message: str
    seconds: int


@dataclass(frozen=True, slots=True)
class Requeue:
    """Ends the delay that `Evict` set."""

    message: str


@dataclass(frozen=True, slots=True)
class ReleaseQuota:
    """Frees the quota of an evicted Workload that we made."""


@dataclass(frozen=True, slots=True)
class Finish:
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class SetJobStatus:
    member: Json
    status: Json
    may_be_refused: bool = False
    """If so, a refusal is reported only after the steps that follow have been done."""


@dataclass(frozen=True, slots=True)
class AnnotateJob:
    """Annotates `member`, unless it has changed: Kueue may have stopped it since we looked."""

    member: Json
    annotations: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class ReportEdits:
    """Tells the job's owner of edits that do not reach the running copy."""

    member: Json
    cluster: str
    detail: str
    """The fields, or the worker's refusal."""


@dataclass(frozen=True, slots=True)
class ReportDroppedFields:
    """Tells the job's owner of fields that the worker did not keep in a new copy."""

    member: Json
    cluster: str
    fields: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ReportMissingWorkload:
    """Tells the job's owner why it has no new Workload yet."""

    member: Json
    message: str


@dataclass(frozen=True, slots=True)
class ReportOutsideFence:
    """Tells the job's owner that it runs on a worker which is outside its namespace's fence."""

    cluster: str
    why: str


@dataclass(frozen=True, slots=True)
class Create:
    cluster: str
    resource: Resource
    obj: Json


@dataclass(frozen=True, slots=True)
class Patch:
    """Patches `obj`, unless it has changed."""

    cluster: str
    resource: Resource
    obj: Json
    patch: Json
    subresource: str = ""
    edited: Json | None = None
    """The member whose edit it forwards. A refusal is reported on that."""
    if_forbidden: Json | None = None
    """A patch of the object itself to the same effect, for a role that lacks the subresource."""


@dataclass(frozen=True, slots=True)
class Delete:
    """Deletes `obj`, unless it has changed: it may have finished since we looked."""

    cluster: str
    resource: Resource
    obj: Json
    waits_for_pods: bool = False
    """If so, the object stays until its Pods have gone, and so does the claim."""


@dataclass(frozen=True, slots=True)
class AvoidWorker:
    """Closes a worker to this job for a while."""

    cluster: str
    reason: str


CheckWrite: TypeAlias = Nominate | Commit | SetCheck | LiftRejection | Evict | Requeue
WorkloadWrite: TypeAlias = CheckWrite | GrantTurn | SetClaim | ReleaseQuota | Finish
WorkerRequest: TypeAlias = ConfirmWorker | Create | Patch | Delete
JobWrite: TypeAlias = SetJobStatus | AnnotateJob
JobEvent: TypeAlias = ReportEdits | ReportDroppedFields | ReportMissingWorkload | ReportOutsideFence
Action: TypeAlias = (
    ConfirmManager | WorkloadWrite | JobWrite | WorkerRequest | PreBind | AvoidWorker | JobEvent
)
Steps: TypeAlias = tuple[Action, ...]
"""Done in order, up to the first that fails."""


@dataclass(slots=True)
class Plan:
    steps: Steps = ()
    worker_actions: Mapping[str, Steps] = field(default_factory=dict)
    """Work on single workers that nothing waits for, so that a slow one delays no other."""
    awaits_placement: bool = False
    wake_at: float = math.inf
    defers_to: ObjectKey | None = None
    """Another Workload of the job, which must be reconciled too."""

    @classmethod
    def of(cls, *steps: Action) -> "Plan":
        return cls(steps)

    def on_workers(self, worker_actions: Mapping[str, Steps]) -> "Plan":
        """The plan with those worker actions added."""
        merged = {cluster: steps for cluster, steps in worker_actions.items() if steps}
        return replace(self, worker_actions={**self.worker_actions, **merged}) if merged else self

    def waking_by(self, moment: float) -> "Plan":
        return replace(self, wake_at=moment) if moment < self.wake_at else self
