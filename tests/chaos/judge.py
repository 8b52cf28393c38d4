"""Reads a history, and finds jobs that were lost, ran twice, or were stopped without cause.

It does no I/O, and nothing that the dispatcher writes about itself counts.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.chaos.history import MANAGER


@dataclass
class Verdict:
    """Each finding maps a job's name to what happened to it."""

    lost: dict[str, str] = field(default_factory=dict)
    run_twice: dict[str, str] = field(default_factory=dict)
    excused: dict[str, str] = field(default_factory=dict)
    """Run twice, but only because a worker was away for longer than workerLostTimeout."""
    thrown_away: dict[str, str] = field(default_factory=dict)
    """A running copy was stopped, though no one evicted it and its worker was not partitioned."""
    redispatched: set[str] = field(default_factory=set)


@dataclass
class _Copy:
    worker: str
    created: int
    running: bool = False
    finished: bool = False
    gone: bool = False

    def take(self, sighting):
        self.gone = sighting.gone
        self.finished |= sighting.finished
        self.running = not (sighting.suspended or self.finished or self.gone)


def judge(jobs, sightings, partitions, evictions=()):
    """`evictions` are sightings of the Workloads that were evicted on purpose."""
    histories, evicted = _by_job(sightings), _by_job(evictions)
    verdict = Verdict()
    for job in jobs:
        history = histories[job.name]
        if why := _why_lost(job, history):
            verdict.lost[job.name] = why
        for what, is_excused in _second_runs(job, history, partitions):
            (verdict.excused if is_excused else verdict.run_twice).setdefault(job.name, what)
        if what := _work_thrown_away(job, history, partitions, evicted[job.name]):
            verdict.thrown_away[job.name] = what
        if len({each.uid for each in history if _is_copy(each)}) > 1:
            verdict.redispatched.add(job.name)
    return verdict


def surplus(sightings):
    """What workers should not hold once all jobs have ended.

    A job may keep one finished copy until it is deleted, with the mirror and the Pods beside it.
    """
    found = []
    for job, history in _by_job(sightings).items():
        newest = {each.uid: each for each in history if each.cluster != MANAGER}
        held = [each for each in newest.values() if not each.gone]
        kept = next((each for each in reversed(held) if _is_copy(each) and each.finished), None)
        found += [
            f"{each.kind} of {job} on {each.cluster}"
            for each in held
            if not kept or each.cluster != kept.cluster
        ]
    return found


def _by_job(sightings):
    histories = defaultdict(list)
    for sighting in sorted(sightings, key=lambda each: each.version):
        histories[sighting.job].append(sighting)
    return histories


def _why_lost(job, history):
    originals = [each for each in history if _is_original(each)]
    if not originals or originals[-1].gone or not originals[-1].result:
        return "it has no result on the manager"
    result = originals[-1].result
    if any(each.result not in (None, result) for each in originals):
        return "its result changed on the manager"
    # A Pod that was stopped from outside has another exit code, and earns no result.
    ended = {(each.owner, each.uid) for each in history if each.exit_code == job.exit_code}
    most_in_one_copy = max(Counter(owner for owner, _ in ended).values(), default=0)
    if job.exit_code:
        earned = "Failed" if ended else None
    else:
        earned = "Complete" if most_in_one_copy >= job.pods else None
    if result != earned:
        return f"it is {result} on the manager, but its Pods made it {earned or 'nothing yet'}"
    return None


def _second_runs(job, history, partitions):
    """Yields what happened, and whether it is excused, for each start that was one too many."""
    if any(each.kind == "Pod" and each.cluster == MANAGER for each in history):
        yield "it had Pods on the manager", False
    reported = min((s.version for s in history if _is_original(s) and s.result), default=math.inf)
    copies = {}
    for sighting in filter(_is_copy, history):
        copy = copies.setdefault(sighting.uid, _Copy(sighting.cluster, sighting.version))
        was_running = copy.running
        copy.take(sighting)
        if was_running or not copy.running:
            continue
        for other in copies.values():
            if other is not copy and (other.running or other.finished):
                state = "while it ran" if other.running else "after it had finished"
                what = (
                    f"it started on {copy.worker} at {sighting.version} {state} on {other.worker}"
                )
                old, new = sorted((copy, other), key=lambda each: each.created)
                # Once replaced and removed, a copy has taken its result with it for good.
                successors = copies.values() if old.gone else [new]
                is_replaced = any(_replaces(each, old, partitions) for each in successors)
                yield what, is_replaced and not job.waits and new.created < reported


def _work_thrown_away(job, history, partitions, evictions):
    """An eviction explains the stop of one copy, and a partition that of any on its worker."""
    unspent = [each.version for each in evictions]
    for copy, stopped in _stops(history):
        if not job.waits and any(
            each.worker == copy.worker and copy.created <= each.over and each.overdue < stopped
            for each in partitions
        ):
            continue
        if not unspent or unspent.pop(0) > stopped:
            return f"its copy on {copy.worker} was stopped at {stopped} for no good reason"
    return None


def _stops(history):
    """Each copy that was stopped as it ran, and when. Suspending the original stops it too."""
    copies, stops, original_runs = {}, {}, False
    for sighting in history:
        stopped = []
        if _is_original(sighting):
            if original_runs and sighting.suspended:
                stopped = [uid for uid, copy in copies.items() if copy.running]
            original_runs = not sighting.suspended
        elif _is_copy(sighting):
            copy = copies.setdefault(sighting.uid, _Copy(sighting.cluster, sighting.version))
            was_running = copy.running
            copy.take(sighting)
            if was_running and not (copy.running or copy.finished):
                stopped = [sighting.uid]
        for uid in stopped:
            stops.setdefault(uid, sighting.version)
    return [(copies[uid], version) for uid, version in stops.items()]


def _replaces(new, old, partitions):
    """Whether `new` was made while the worker that held `old` could be given up for lost."""
    return new.worker != old.worker and any(
        each.worker == old.worker and old.created <= each.overdue < new.created <= each.over
        for each in partitions
    )


def _is_original(sighting):
    return sighting.kind == "Job" and sighting.cluster == MANAGER


def _is_copy(sighting):
    return sighting.kind == "Job" and sighting.cluster != MANAGER
