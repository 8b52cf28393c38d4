"""The record of a job's moves."""

from dataclasses import replace

from dispatcher.controllers.descheduler import MoveHistory
from dispatcher.controllers.descheduler.history import REPLACEMENT_SECONDS
from dispatcher.controllers.workload.decision.state import ManagerJob
from dispatcher.kueue import api, names, records, status
from dispatcher.kueue.workload import Workload
from dispatcher.tools.status.history import history_of
from dispatcher_adapters import Pod
from tests.unit.controllers.descheduler.objects import observed, pod, stuck, with_record
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s

CAUSE = records.MoveCause.UNSCHEDULABLE
STUCK = o.with_metadata(s.COMMITTED, resourceVersion="1", creationTimestamp=o.LONG_AGO)
LEAVING = with_record(STUCK, status.record_move(Workload(STUCK), ["c"], "a", CAUSE))


def test_a_move_counts_only_once_its_attempt_has_ended():
    assert records.moved_from(Workload(LEAVING)) == ("c",)
    assert records.moved_from(Workload(o.evicted(LEAVING))) == ("c", "a")


def test_only_the_attempt_after_a_refusal_was_just_refused():
    move = status.record_move(Workload(STUCK), [], "a", records.MoveCause.NOT_CREATED)
    refused = with_record(STUCK, move)
    later = o.with_status(refused, schedulingStats={"evictions": [{"reason": "r", "count": 2}]})
    cases = refused, o.evicted(refused), later, o.evicted(LEAVING)

    assert [records.was_just_refused(Workload(w)) for w in cases] == [False, True, False, False]


def test_a_record_that_cannot_be_read_is_none():
    garbled = o.with_condition(STUCK, names.DESCHEDULED, message="by hand")

    assert records.moved_from(Workload(garbled)) == ()


async def test_a_slice_remembers_the_moves_of_those_before_it():
    earlier = o.with_metadata(o.evicted(LEAVING), annotations={api.ELASTIC_JOB: "true"})

    assert MoveHistory(None).moved_from(observed(siblings=[Workload(earlier)])) == ("c", "a")


class Unwritten(MoveHistory):
    async def _write(self, apply):
        return Workload(STUCK)


def pod_of(replica_set):
    owners = [{"kind": "ReplicaSet", "uid": replica_set, "controller": True}]
    return ManagerJob(Pod(), (o.with_metadata(pod(), ownerReferences=owners),))


def newcomer(name, replica_set="ours", now=s.NOW):
    seen = s.seen(o.with_metadata(s.RESERVED, name=name), now=now)
    return replace(seen, job=pod_of(replica_set))


async def test_one_pod_of_the_replica_set_inherits_a_move_however_often_that_was_tried():
    history, leaving = Unwritten(None), replace(stuck(observed(STUCK)).placed, job=pod_of("ours"))
    for _ in range(2):
        await history.move(leaving, CAUSE, "")

    assert history.moved_from(newcomer("outsider", "theirs")) == ()
    assert (
        history.moved_from(newcomer("replacement"))
        == history.moved_from(newcomer("replacement"))
        == ("a",)
    )
    assert history.moved_from(newcomer("next")) == ()

    await history.move(leaving, CAUSE, "")
    assert history.moved_from(newcomer("late", now=s.NOW + REPLACEMENT_SECONDS)) == ()


def test_a_jobs_history_tells_of_its_moves_when_their_event_is_gone():
    workload = Workload(o.evicted(LEAVING))
    event = {"reason": "Descheduled", "note": "In full", "eventTime": o.LONG_AGO}

    def told(*events):
        return [s.message for s in history_of(workload, events) if s.reason == "Descheduled"]

    assert told() == ["Moved from c, a, where Pods were unschedulable"]
    assert told(event) == ["In full. Its next run starts from the beginning."]
