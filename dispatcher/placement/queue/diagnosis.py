"""Builds the placement record from a cycle's ranking and the nominees' mirrors.

The same cause gives the same record, so that a waiting job's Workload is rarely written.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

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
from dispatcher.placement.framework.ranking import Ranking
from dispatcher.placement.queue.queued_job import Nominee
from dispatcher.placement.quota import Room
from dispatcher.placement.request import Mirror, MirrorState
from dispatcher.telemetry.text import printable

# Both match Kueue's messages. "N more needed" changes whenever another job starts or ends there.
_NOISE = re.compile(r"couldn't assign flavors to pod set \S+: |, \S+ more needed")
_LACKING = re.compile(r"insufficient unused quota for ([^\s,;]+)")

_NO_MIRROR = Mirror()


def record_of(
    ranking: Ranking,
    nominees: Mapping[str, Nominee],
    held_for: str,
    earlier_scores: tuple[ClusterScore, ...],
) -> PlacementRecord:
    """A summary, so that a waiting job holds nothing for each cluster.

    `earlier_scores` are kept if they include every nominee that is still ranked.
    """
    scores, refusals = earlier_scores, _commonest(ranking.refusals)
    unscored = nominees.keys() - {each.cluster for each in scores}
    if any(each.name in unscored for each in ranking.candidates):
        scores = _scores(ranking, nominees)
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


def _scores(ranking: Ranking, nominees: Collection[str]) -> tuple[ClusterScore, ...]:
    """The best few, and every nominee's, since any of those may admit the job."""
    return tuple(
        ClusterScore(
            each.name,
            ranking.scores_of(each),
            "" if each.fit.room is Room.FREE else _clip(each.fit.reason),
        )
        for place, each in enumerate(ranking.candidates)
        if ranking.scores and (place < SHOWN or each.name in nominees)
    )


def _statuses(nominees: Mapping[str, Nominee]) -> tuple[NomineeStatus, ...]:
    likeliest = sorted(nominees.items(), key=lambda n: (not n[1].is_under_way, not n[1].promised))
    return tuple(_status_of(name, each) for name, each in likeliest if not each.held)


def _status_of(cluster: str, nominee: Nominee) -> NomineeStatus:
    mirror, fit = nominee.mirror or _NO_MIRROR, nominee.fit
    lacking: tuple[str, ...] = ()
    match mirror.state:
        case MirrorState.HOLDS_QUOTA:
            state, message = NomineeState.ADMITTED, "has room"
        case MirrorState.AWAITS_CHECKS:
            state, message = (
                NomineeState.AWAITS_CHECKS,
                f"has quota, and waits for {mirror.message}",
            )
        case MirrorState.BLOCKED:
            state, message = NomineeState.AWAITS_TURN, "needs preemption, and waits for its turn"
        case MirrorState.UNBLOCKED:
            state, message = NomineeState.PREEMPTING, "has its turn to preempt"
        case MirrorState.REFUSED:
            state = NomineeState.PREEMPTING if mirror.awaits_victims else NomineeState.REFUSED
            message = _clip(_NOISE.sub("", mirror.message[: 4 * MAX_TEXT])) or "refused"
            lacking = tuple(dict.fromkeys(_LACKING.findall(message)))
        case _ if nominee.is_last_resort:
            state, message = NomineeState.PENDING, f"asked, although it seems to have {fit.reason}"
        case _ if fit.room is Room.FREE:
            state, message = NomineeState.HAS_ROOM, fit.reason
        case _ if fit.room is Room.FULL and not nominee.may_preempt:
            state, message, lacking = NomineeState.NO_ROOM, fit.reason, fit.lacking
        case _:
            state, message = NomineeState.PENDING, fit.reason
    return NomineeStatus(cluster, state, _clip(message), lacking)


def _commonest(refusals: Mapping[str, ClusterRefusal]) -> tuple[Refusal, ...]:
    clusters: dict[ClusterRefusal, list[str]] = {}
    for cluster, refusal in refusals.items():
        clusters.setdefault(refusal, []).append(cluster)
    commonest = sorted(clusters.items(), key=lambda item: (-len(item[1]), item[0].reason))
    return tuple(
        Refusal(r.cause, r.plugin, _clip(r.message), tuple(sorted(names)[:SHOWN]), len(names))
        for r, names in commonest[:SHOWN_REFUSALS]
    )


def _clip(text: str) -> str:
    """The text may come from a plugin, a worker or a user."""
    return printable(text, MAX_TEXT)
