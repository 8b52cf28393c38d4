"""The record of a job's moves."""

from dispatcher.controllers.descheduler import Memory
from dispatcher.kueue import api, moves, names
from dispatcher.kueue.workload import Workload
from dispatcher.survey.history import history_of
from tests.unit.decision import objects as o
from tests.unit.decision import situations as s
from tests.unit.descheduler.objects import situation, with_record

STUCK = o.with_metadata(s.COMMITTED, resourceVersion="1", creationTimestamp=o.LONG_AGO)
LEAVING = with_record(STUCK, moves.record_move(Workload(STUCK), ["c"], "a"))


def test_a_move_counts_only_once_its_attempt_has_ended():
    assert moves.moved_from(Workload(LEAVING)) == ("c",)
    assert moves.moved_from(Workload(o.evicted(LEAVING))) == ("c", "a")


def test_a_record_that_cannot_be_read_is_none():
    garbled = o.with_condition(STUCK, names.DESCHEDULED, message="by hand")

    assert moves.moved_from(Workload(garbled)) == ()


async def test_a_slice_remembers_the_moves_of_those_before_it():
    earlier = o.with_metadata(o.evicted(LEAVING), annotations={api.ELASTIC_JOB: "true"})

    assert Memory(None).moved_from(situation(siblings=[Workload(earlier)])) == ("c", "a")


def test_a_jobs_history_tells_of_its_moves_when_their_event_is_gone():
    workload = Workload(o.evicted(LEAVING))
    event = {"reason": "Descheduled", "note": "In full", "eventTime": o.LONG_AGO}

    def told(*events):
        return [s.message for s in history_of(workload, events) if s.reason == "Descheduled"]

    assert told() == ["Moved from c, a, where Pods were unschedulable"]
    assert told(event) == ["In full"]
