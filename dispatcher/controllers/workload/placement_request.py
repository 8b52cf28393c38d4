"""Puts a Workload's `Situation` in the scheduler's terms."""

from collections.abc import Collection, Sequence

from dispatcher.controllers.workload.decision.remote import Remote
from dispatcher.controllers.workload.decision.situation import Situation
from dispatcher.controllers.workload.decision.turns import Turns
from dispatcher.controllers.workload.observer import Observer
from dispatcher.kueue.keys import problem_of_members
from dispatcher.kueue.waiting import awaited_checks, why_sent_back
from dispatcher.kueue.workload import NoQuota, Workload
from dispatcher.placement import Job, Mirror, MirrorState, Request


def request_for(
    observer: Observer,
    situation: Situation,
    *,
    grow_only: bool = False,
    moved_from: tuple[str, ...] = (),
    failed_on: Sequence[str] = (),
    backing_off: Collection[str] = (),
) -> Request:
    workload, job, check = situation.workload, situation.job, situation.check
    assert workload
    turns = Turns(situation, workload)
    route = observer.routes.of(check.name) if check else None
    members = (job.runnable or [job.json]) if job else []
    return Request(
        job=Job.from_workload(
            workload.json,
            kind=job.adapter.name if job and not grow_only else "",
            metadata=(members[0] if job else workload.json)["metadata"],
            failed_on=(*moved_from, *failed_on),
            claim_templates=observer.claim_templates_in(situation.key.namespace),
            node_labels=situation.node_labels,
            has_foreign_mirrors=grow_only,
            key_problem=(problem_of_members(members) or "") if job else None,
        ),
        attempt=attempt_of(workload),
        clusters=tuple(situation.candidates),
        profile=route.profile if route else None,
        excluded=situation.excluded,
        backing_off=frozenset(backing_off),
        moved_from=moved_from,
        grow_only=grow_only,
        nominations={
            c: _mirror_on(situation.remotes[c], situation, turns) for c in workload.nominations
        },
    )


def attempt_of(workload: Workload) -> tuple[str, int]:
    return workload.uid, workload.attempt


def _mirror_on(remote: Remote, situation: Situation, turns: Turns) -> Mirror:
    mirror = remote.mirror
    if not (mirror and situation.is_current(mirror.json)):
        return Mirror(MirrorState.ABSENT)
    if mirror.is_admitted:
        return Mirror(MirrorState.HOLDS_QUOTA)
    if cause := why_sent_back(mirror):
        return Mirror(MirrorState.REFUSED, cause)
    if mirror.has_quota:
        return Mirror(MirrorState.AWAITS_CHECKS, awaited_checks(mirror))
    if turns.has_just_begun(remote.cluster):
        return Mirror(MirrorState.UNBLOCKED)
    if turns.is_waiting(remote.cluster):
        return Mirror(MirrorState.BLOCKED)
    if (refusal := mirror.why_no_quota) is None:
        return Mirror(MirrorState.PENDING)
    return Mirror(MirrorState.REFUSED, refusal, mirror.no_quota_reason or NoQuota.PENDING)
