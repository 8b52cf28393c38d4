"""What really happened, whatever the caches showed: each claim and each copy."""

from collections import defaultdict
from dataclasses import dataclass

from dispatcher.controllers.workload.decision.state import ObservedState
from dispatcher.kube.meta import uid_of


@dataclass(frozen=True, slots=True)
class Basis:
    """What a plan was decided on, and how things stood at that moment."""

    process: str
    observed: ObservedState
    has_deleted: frozenset[str]
    """The UIDs of the mirrors that this process had deleted."""
    is_fresh: bool
    """Whether the Workload in the cache was the current one."""
    rightful: "CopyRecord | None"
    """The copy that was committed and running, and that nobody wanted stopped."""
    running: frozenset[str]
    """The UIDs of the copies that ran."""
    could_know_of_manager: bool
    """Whether the manager ran the job, and a dispatcher could have known."""

    def seen_on(self, cluster):
        """The UIDs of the mirror and the copy that the caches showed there."""
        remote = self.observed.remotes.get(cluster)
        return [uid_of(obj) for obj in remote.objects] if remote else []


@dataclass(frozen=True, slots=True)
class ClaimRecord:
    cluster: str
    basis: Basis

    @property
    def workload(self):
        return self.basis.observed.workload


@dataclass(slots=True)
class CopyRecord:
    cluster: str
    uid: str
    claims_so_far: int
    """It was sent under the last of these. Stock's copy has none."""
    attempt: tuple[str, int]
    """The Workload's UID, and how often that had been evicted."""
    meant_for: str
    """The UID of the mirror that it was to adopt."""
    was_sent_in_time: bool = True
    adopted: str | None = None
    """The UID of the mirror that it last adopted."""
    has_started: bool = False
    missed_the_fence: str | None = None
    """Why nothing could have stopped it, if it has no `suspend` and its claim was gone."""
    fate: str | None = None
    result_was_taken: bool = False
    """Somebody else deleted it when it had finished, before the manager knew."""

    @property
    def is_stocks(self):
        return self.claims_so_far == 0

    @property
    def is_late(self):
        return self.was_sent_in_time and self.adopted not in (None, self.meant_for)


class History:
    def __init__(self):
        self.claims = []
        self.copies = {}
        self.late_mirrors = set()
        """The UIDs of those that landed when they were no longer wanted."""
        self.mirrors_deleted_by = defaultdict(frozenset)
        self.deleted_workloads = set()
        self.manager_wrote_status = False
        """Whether an operator there has."""

    @property
    def result_was_taken(self):
        return any(copy.result_was_taken for copy in self.copies.values())
