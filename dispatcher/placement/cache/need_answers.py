"""What the workers have said of the objects that jobs need."""

from typing import NamedTuple

from dispatcher.kube.needs import MAX_NEEDS, Need, Presence
from dispatcher.kube.resources import ObjectKey, Resource
from dispatcher.placement.job import Job

LONGEST_WAIT_FOR_ANSWER = 60.0
"""How long a job waits for a worker whose lookups fail, before it goes there anyway."""


class NeedAnswer(NamedTuple):
    presence: Presence
    received_at: float = 0.0


class NeedAnswers:
    """A worker that has not been asked is taken to have the object, so that it may be chosen."""

    def __init__(self) -> None:
        self.by_need: dict[Need, dict[str, NeedAnswer]] = {}
        """For each, by cluster."""
        self.forbidden: dict[tuple[str, Resource], float] = {}
        """The kinds that a cluster's role hides, and until when that is remembered."""
        self.silent: dict[str, float] = {}
        """The clusters that failed to answer their last request, likewise."""
        self.of_groups: dict[ObjectKey, tuple[Need, ...]] = {}
        """What the waiting jobs of a group need, until one of them has settled where all run."""

    def put(self, cluster: str, need: Need, presence: Presence, now: float = 0.0) -> None:
        self.by_need.setdefault(need, {})[cluster] = NeedAnswer(presence, now)

    def get(self, cluster: str, need: Need) -> NeedAnswer | None:
        return self.by_need.get(need, {}).get(cluster)

    def needs_of(self, job: Job) -> tuple[Need, ...]:
        """Its own, and then its group's."""
        group = job.group if self.of_groups else None
        shared = self.of_groups.get(group) if group else None
        return tuple(dict.fromkeys((*job.needs, *shared)))[:MAX_NEEDS] if shared else job.needs

    def missing_for(self, job: Job) -> dict[str, list[Need]]:
        """By cluster, for those that are known to lack something."""
        missing: dict[str, list[Need]] = {}
        for need in self.needs_of(job):
            for cluster, answer in self.by_need.get(need, {}).items():
                if answer.presence is Presence.MISSING:
                    missing.setdefault(cluster, []).append(need)
        return missing

    def is_missing_anywhere(self, need: Need) -> bool:
        answers = self.by_need.get(need, {}).values()
        return any(each.presence is Presence.MISSING for each in answers)

    def is_uncertain(self, job: Job, cluster: str) -> bool:
        """Whether the worker cannot say if it has one of the job's needs."""
        return any(self._is_unknown(cluster, need) for need in self.needs_of(job))

    def has_failed(self, job: Job, cluster: str) -> bool:
        """Whether a lookup for the job failed there, and none found a need missing.

        Unlike a 403, such a failure is likely to be temporary.
        """
        said = {each.presence for need in self.needs_of(job) if (each := self.get(cluster, need))}
        return Presence.UNKNOWN in said and Presence.MISSING not in said

    def _is_unknown(self, cluster: str, need: Need) -> bool:
        if answer := self.get(cluster, need):
            return answer.presence not in (Presence.PRESENT, Presence.MISSING)
        return cluster in self.silent or (cluster, need.kind) in self.forbidden
