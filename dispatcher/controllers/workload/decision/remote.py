"""What one worker holds for a Workload."""

from dataclasses import dataclass
from typing import NamedTuple

from dispatcher.controllers.workload.decision.job import Job, was_made_for
from dispatcher.fleet.outage import Outage
from dispatcher.kube.resources import Json, Key, Resource
from dispatcher.kueue.api import OUT_OF_SYNC, SLICE_REPLACED
from dispatcher.kueue.workload import Workload

# Reasons for which a worker finishes a mirror although its job did not end.
_NOT_AN_END = ("FailedToStart", OUT_OF_SYNC, "OwnerNotFound", SLICE_REPLACED)


class Copy(NamedTuple):
    resource: Resource
    json: Json


@dataclass(slots=True)
class Remote:
    """Our objects on one worker; as last seen, if it is unreachable."""

    cluster: str
    mirror: Workload | None = None
    copies: tuple[Copy, ...] = ()
    outage: Outage | None = None
    former_mirror: Workload | None = None
    """That of an elastic job's earlier slice, while the copy still runs on its quota."""
    is_leaving: bool = False
    """Whether its MultiKueueCluster was deleted."""
    scale_target: Json | None = None
    """What the copy's autoscaler resizes, if it has one."""
    scale_target_outage: Outage | None = None
    """Why that cannot be seen. The job runs on regardless."""

    @property
    def is_reachable(self) -> bool:
        return self.outage is None

    @property
    def objects(self) -> list[Json]:
        return [each.json for each in (self.mirror, *self.copies) if each]

    @property
    def shows_a_copy(self) -> bool:
        """A copy adopts its mirror before it starts, and either cache may be the first to tell."""
        return bool(self.copies or (self.mirror and self.mirror.is_owned))

    @property
    def end(self) -> Json | None:
        """The mirror's Finished condition, if that means that the job has ended."""
        finish = self.mirror.finish if self.mirror else None
        return finish if finish and finish["reason"] not in _NOT_AN_END else None

    def pairs(self, job: Job) -> list[tuple[Json, Json]]:
        """Each member that has a copy here, with that copy."""
        if not self.copies:
            return []
        copies = {Key.of(c.json): c.json for c in self.copies if c.resource == job.adapter.resource}
        found = ((member, copies.get(Key.of(member))) for member in job.members)
        return [(member, copy) for member, copy in found if copy and was_made_for(copy, member)]

    def lacks(self, job: Job) -> list[Json]:
        """The members that should have a copy here, and have none."""
        copied = {Key.of(member) for member, _ in self.pairs(job)}
        return [member for member in job.runnable if Key.of(member) not in copied]

    def has_result_of(self, job: Job) -> bool:
        pairs = self.pairs(job)
        if job.is_group:  # the member that the mirror names may have been replaced
            return bool(self.end and pairs)
        if any(job.adapter.outcome(copy) for _, copy in pairs):
            return True
        return bool(self.mirror and self.end and was_made_for(self.mirror.json, job.json))
