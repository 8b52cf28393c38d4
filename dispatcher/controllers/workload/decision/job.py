"""The job on the manager."""

from collections.abc import Collection
from dataclasses import dataclass

from dispatcher.jobs.adapter import JobAdapter, Outcome
from dispatcher.kube.meta import annotations_of, is_terminating, uid_of
from dispatcher.kube.resources import Json, Key
from dispatcher.kueue import names
from dispatcher.kueue.mirroring import Stamp


@dataclass(slots=True)
class Job:
    """One object, or the Pods of a group, with the adapter that understands them."""

    adapter: JobAdapter
    members: tuple[Json, ...]
    is_group: bool = False
    """Whether members may end, leave and join one by one."""

    @property
    def json(self) -> Json:
        """The member whose metadata speak for all."""
        return self.members[0]

    @property
    def key(self) -> Key:
        return Key.of(self.json)

    @property
    def outcome(self) -> Outcome | None:
        """Kueue alone says when a group is over, since a failed member may yet be replaced."""
        return None if self.is_group else self.adapter.outcome(self.json)

    @property
    def runnable(self) -> list[Json]:
        """The members that a worker should run."""
        return [m for m in self.members if not (is_terminating(m) or self.adapter.outcome(m))]

    @property
    def runs_at_most_once(self) -> bool:
        return any(map(self.adapter.runs_at_most_once, self.members))

    @property
    def on_worker_lost(self) -> str:
        """A kind that Kubernetes runs at most once waits, unless the job says otherwise."""
        default = "Wait" if self.runs_at_most_once else "Retry"
        values = (annotations_of(m).get(names.ON_WORKER_LOST, default) for m in self.members)
        return next((value for value in values if value != "Retry"), "Retry")

    def why_not_held(self, controller_names: Collection[str]) -> str | None:
        for member in self.runnable:
            if refusal := self.adapter.why_not_held(member, controller_names):
                return f"{self.adapter.resource.kind} {Key.of(member).name}: {refusal}"
        return None


def was_made_for(obj: Json, member: Json) -> bool:
    """Whether a mirror or a copy stems from this very object, in whichever attempt."""
    stamp = Stamp.on(obj)
    return stamp is None or stamp.job_uid == uid_of(member)
