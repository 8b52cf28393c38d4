"""Builds the placement record from a cycle's ranking and the nominees' mirrors.

The same cause gives the same record, so that a waiting job's Workload is rarely written.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial
from heapq import nlargest
from operator import attrgetter

from dispatcher.kueue.placement_record import (
    MAX_TEXT,
    SHOWN,
    SHOWN_REFUSALS,
    ClusterScore,
    NomineeState,
    NomineeStatus,
    PlacementRecord,
    Refusal,
)
from dispatcher.placement.framework.interface import ClusterRefusal
from dispatcher.placement.framework.ranking import Candidate, Ranking
from dispatcher.placement.queue.queued_job import Nominee, QueuedJob
from dispatcher.placement.quota import Room
from dispatcher.placement.request import Mirror, MirrorState
from dispatcher.telemetry.text import printable

_LIKELIEST_FIRST = tuple(NomineeState)
# Both match Kueue's messages. "N more needed" changes whenever another job starts or ends there.
_NOISE = re.compile(r"couldn't assign flavors to pod set \S+: |, \S+ more needed")
_LACKING = re.compile(r"insufficient unused quota for ([^\s,;]+)")

_BY_MIRROR_STATE = {
    MirrorState.ADMITTED: (NomineeState.ADMITTED, "has room"),
    MirrorState.AWAITS_CHECKS: (NomineeState.AWAITS_CHECKS, "has quota, and waits for {}"),
    MirrorState.BLOCKED: (NomineeState.AWAITS_TURN, "needs preemption, and waits for its turn"),
    MirrorState.UNBLOCKED: (NomineeState.PREEMPTING, "has its turn to preempt"),
}


def record_of(
    ranking: Ranking,
    queued: QueuedJob,
    held_for: str,
    earlier_scores: tuple[ClusterScore, ...],
) -> PlacementRecord:
    """A summary, so that a waiting job holds nothing for each cluster.

    `earlier_scores` are kept if they include every nominee that is still ranked.
    """
    nominees, scores, refusals = queued.nominees, earlier_scores, _commonest(ranking.refusals)
    unscored = nominees.keys() - {each.cluster for each in scores}
    if any(each.name in unscored for each in ranking.candidates):
        scores = _scores(ranking, queued)
    # A cluster may have been ruled out since it was scored.
    scores = tuple(s for s in scores if s.cluster in nominees or s.cluster not in ranking.refusals)
    return PlacementRecord(
        nominees=_statuses(nominees),
        scores=scores if nominees else (),
        refusals=refusals,
        other_refusals=len(ranking.refusals) - sum(each.total for each in refusals),
        failure=_clip(ranking.failure),
        held_for=_clip(held_for),
        ignored={plugin: _clip(cause) for plugin, cause in ranking.ignored.items()},
    )


def with_nominees(record: PlacementRecord, nominees: Mapping[str, Nominee]) -> PlacementRecord:
    """For when their mirrors change between cycles."""
    statuses = _statuses(nominees)
    return record if statuses == record.nominees else replace(record, nominees=statuses)


def _scores(ranking: Ranking, queued: QueuedJob) -> tuple[ClusterScore, ...]:
    """The first few, the highest few, and every nominee's, since any of those may admit the job."""
    highest = nlargest(SHOWN, ranking.candidates, key=attrgetter("total"))
    shown = {*queued.nominees, *(each.name for each in highest)}
    return tuple(
        ClusterScore(each.name, ranking.scores_of(each), _clip(_why_passed_over(each, queued)))
        for place, each in enumerate(ranking.candidates)
        if ranking.scores and (place < SHOWN or each.name in shown)
    )


def _why_passed_over(candidate: Candidate, queued: QueuedJob) -> str:
    if candidate.fit.room is not Room.FREE:
        return str(candidate.fit.shortfall or candidate.fit.reason)
    nominee = queued.nominees.get(candidate.name)
    if candidate.name not in queued.admission_backoffs or (nominee and nominee.promised):
        return ""
    has_answered = nominee and nominee.mirror and nominee.mirror.state is not MirrorState.PENDING
    answer = f": {_status_of(candidate.name, nominee).message}" if nominee and has_answered else ""
    return f"showed room, but did not admit the job{answer}"


def _statuses(nominees: Mapping[str, Nominee]) -> tuple[NomineeStatus, ...]:
    likeliest = sorted(nominees.items(), key=lambda n: (not n[1].is_under_way, not n[1].promised))
    statuses = (_status_of(name, each) for name, each in likeliest if not each.awaits_permit)
    # Only the first few are stored, and a refusal must not hide a worker that is preempting.
    return tuple(sorted(statuses, key=lambda each: _LIKELIEST_FIRST.index(each.state)))


def _status_of(cluster: str, nominee: Nominee) -> NomineeStatus:
    mirror, fit = nominee.mirror, nominee.fit
    if mirror and (mirror.is_refused or mirror.state in _BY_MIRROR_STATE):
        return _answer_of(cluster, mirror, nominee.has_preempted)
    status = partial(NomineeStatus, cluster, has_preempted=nominee.has_preempted)
    if nominee.is_last_resort:
        message = f"asked, although it seems to have {fit.shortfall or fit.reason}"
        return status(NomineeState.PENDING, _clip(message))
    if fit.room is Room.FULL and not nominee.may_preempt:
        return status(NomineeState.NO_ROOM, _clip(fit.reason), fit.lacking)
    state = NomineeState.HAS_ROOM if fit.room is Room.FREE else NomineeState.PENDING
    return status(state, _clip(fit.reason))


@lru_cache(maxsize=256)  # a worker gives many jobs the same answer
def _answer_of(cluster: str, mirror: Mirror, has_preempted: bool) -> NomineeStatus:
    status = partial(NomineeStatus, cluster, has_preempted=has_preempted)
    if mirror.state in _BY_MIRROR_STATE:
        state, words = _BY_MIRROR_STATE[mirror.state]
        return status(state, _clip(words.format(mirror.message)))
    state = NomineeState.PREEMPTING if mirror.awaits_victims else NomineeState.REFUSED
    message = _clip(_NOISE.sub("", mirror.message[: 4 * MAX_TEXT])) or "refused"
    return status(state, message, tuple(dict.fromkeys(_LACKING.findall(message))))


def _commonest(refusals: Mapping[str, ClusterRefusal]) -> tuple[Refusal, ...]:
    clusters: dict[ClusterRefusal, list[str]] = {}
    for cluster, refusal in refusals.items():
        clusters.setdefault(refusal, []).append(cluster)
    commonest = sorted(clusters.items(), key=lambda item: (-len(item[1]), item[0].reason))
    return tuple(
        Refusal(
            r.cause,
            r.plugin,
            _clip(r.message),
            tuple(sorted(names)[:SHOWN]),
            len(names),
            _clip(r.remedy),
        )
        for r, names in commonest[:SHOWN_REFUSALS]
    )


def _clip(text: str) -> str:
    """The text may come from a plugin, a worker or a user."""
    return printable(text, MAX_TEXT)
