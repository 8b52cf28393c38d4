"""Sums up a job's Pods in a `PodsRecord`. It does no I/O, and all its times are Unix times."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dispatcher.fleet.pods import RemotePod
from dispatcher.kueue.pod_state import RECOVERY_SECONDS
from dispatcher.kueue.pods_record import (
    MAX_TROUBLES,
    SLOW_START_SECONDS,
    PodCounts,
    PodsRecord,
    PodTrouble,
    TroubleCode,
)

_ORDER = list(TroubleCode)


@dataclass(frozen=True, slots=True)
class JobPods:
    """What is known of the Pods of one attempt."""

    cluster: str
    now: float
    pods: Sequence[RemotePod]
    stored: PodsRecord | None = None
    failures: Mapping[str, PodTrouble] = field(default_factory=dict)
    """By UID, how Pods last failed. A Job that gives up deletes those that it was restarting."""

    @property
    def counts(self) -> PodCounts:
        states = [pod.state for pod in self.pods if not pod.state.is_terminating]
        phases = Counter(state.phase for state in states)
        return PodCounts(
            pending=phases["Pending"] + phases["Unknown"],
            running=phases["Running"],
            ready=sum(state.is_ready for state in states),
            succeeded=phases["Succeeded"],
            failed=phases["Failed"],
        )

    @property
    def changes_at(self) -> float:
        """When the mere passing of time next changes the record."""
        moments = (moment for pod in self.pods for moment in (_slow_at(pod), _recovered_at(pod)))
        ages = (each.since + RECOVERY_SECONDS + 1 for each in self.failures.values())
        return min((moment for moment in (*moments, *ages) if moment > self.now), default=math.inf)

    @property
    def outdated_failures(self) -> list[str]:
        """The UIDs of Pods that have recovered, or went a while ago and the job has outlived."""
        if not (self.failures and self.counts.running):
            return []
        gone = self.failures.keys() - {pod.uid for pod in self.pods}
        outlived = [uid for uid in gone if self.failures[uid].since + RECOVERY_SECONDS < self.now]
        recovered = {pod.uid for pod in self.pods if -math.inf < _recovered_at(pod) <= self.now}
        return [*outlived, *recovered & self.failures.keys()]

    def while_running(self, *, is_due: bool, refusal: PodTrouble | None) -> PodsRecord | None:
        """None if all is well. `is_due` says that the job has had its time to start."""
        counts = self.counts
        present = {pod.uid: trouble for pod in self.pods if (trouble := self._trouble_of(pod))}
        refusals = [refusal] if refusal else []
        if counts.pending or counts.running:
            troubles = self._grouped([*refusals, *present.values()])
        else:  # nothing has recovered, and the job may be about to fail
            earlier = (each for each in self._earlier if each.code is not TroubleCode.NOT_CREATED)
            troubles = self._grouped([*refusals, *{**self.failures, **present}.values()], earlier)
        is_slow = any(_slow_at(pod) <= self.now for pod in self.pods)
        if troubles or is_slow or (is_due and counts.total == counts.pending):
            return PodsRecord(self.cluster, counts, troubles)
        return None

    def after_failure(self) -> PodsRecord | None:
        """None if the Pods do not tell why the job has failed."""
        present = {pod.uid: pod.state.trouble for pod in self.pods if pod.state.trouble}
        found = map(_as_ended, {**self.failures, **present}.values())
        troubles = self._grouped(found, map(_as_ended, self._earlier))
        return PodsRecord(self.cluster, self.counts, troubles, is_final=True) if troubles else None

    @property
    def _earlier(self) -> Sequence[PodTrouble]:
        return self.stored.troubles if self.stored else ()

    def _trouble_of(self, pod: RemotePod) -> PodTrouble | None:
        trouble = pod.state.trouble
        if not trouble:
            return pod.state.last_crash if self.now < _recovered_at(pod) else None
        # A Pod often waits a moment for another to terminate, or for its volume.
        is_early = trouble.code is TroubleCode.UNSCHEDULABLE and self.now < _slow_at(pod)
        return None if is_early else trouble

    def _grouped(
        self, troubles: Iterable[PodTrouble], kept: Iterable[PodTrouble] = ()
    ) -> tuple[PodTrouble, ...]:
        """`kept` are groups whose Pods may be gone."""
        members: dict[Hashable, list[PodTrouble]] = defaultdict(list)
        for trouble in troubles:
            members[group_of(trouble)].append(trouble)
        stored = {group_of(each): each for each in self._earlier}
        groups = {group: _merged(each, stored.get(group)) for group, each in members.items()}
        for each in kept:
            if each.count > groups.setdefault(group_of(each), each).count:
                groups[group_of(each)] = each
        return _foremost(groups.values())


def group_of(trouble: PodTrouble) -> Hashable:
    """Troubles of one group are told as one. An exit is told apart by how the container ended."""
    if trouble.code in (TroubleCode.CRASH_LOOP, TroubleCode.FAILED):
        return trouble.code, trouble.container, trouble.reason, trouble.exit_code
    return trouble.code, trouble.is_lasting


def _merged(members: Sequence[PodTrouble], stored: PodTrouble | None) -> PodTrouble:
    """It keeps to the stored example, so that a trouble which goes on needs no new write."""
    example = min(members, key=lambda each: (each.since, each.pod))
    if stored:
        example = next((each for each in members if each.pod == stored.pod), example)
        # The kubelet alternates between the registry's answer and a mere "Back-off".
        is_backing_off = example.reason == "ImagePullBackOff" and example.pod == stored.pod
        example = stored if is_backing_off else replace(example, since=stored.since)
    return replace(example, count=sum(each.count for each in members))


def _foremost(groups: Iterable[PodTrouble]) -> tuple[PodTrouble, ...]:
    """One of each code comes before a second of any. The earliest is likeliest to be the cause."""
    ordered = sorted(groups, key=lambda each: (_ORDER.index(each.code), each.since, each.pod))
    firsts = {each.code: each for each in reversed(ordered)}.values()
    chosen = sorted(ordered, key=lambda each: each not in firsts)[:MAX_TROUBLES]
    return tuple(each for each in ordered if each in chosen)


def _as_ended(trouble: PodTrouble) -> PodTrouble:
    is_crash = trouble.code is TroubleCode.CRASH_LOOP
    return replace(trouble, code=TroubleCode.FAILED) if is_crash else trouble


def _slow_at(pod: RemotePod) -> float:
    is_starting = pod.state.phase == "Pending" and not pod.state.is_terminating
    return pod.created + SLOW_START_SECONDS if is_starting else math.inf


def _recovered_at(pod: RemotePod) -> float:
    state = pod.state
    is_restarted = state.last_crash and state.phase == "Running" and not state.is_terminating
    return state.restarted_at + RECOVERY_SECONDS if is_restarted else -math.inf
